"""What to know about a prepared corpus before trusting a number from it. It reads the ids that a model is fed."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from headcount.data.corpus import Corpus, EvalSet, Ragged

_BATCH = 10_000
_BAR = 24


def evaluation_sets(corpus: Corpus) -> dict[str, EvalSet]:
    return {set_.name: set_ for set_ in (corpus.val, *corpus.tests.values(), corpus.long) if set_}


def training_pairs(corpus: Corpus, indices: range) -> Iterator[tuple[str, str]]:
    for start in range(0, len(indices), _BATCH):
        sources, targets = (
            corpus.tokenizer.decode([side[index].tolist() for index in indices[start : start + _BATCH]])
            for side in (corpus.train.source, corpus.train.target)
        )
        yield from zip(sources, targets, strict=True)


def _hashes(side: Ragged) -> np.ndarray:
    """64 bits for each sentence. The tokenizer is lossless, so equal ids mean equal text."""
    ids = np.asarray(side.ids)
    sentences = (ids[start:end].astype(np.int32).tobytes() for start, end in pairwise(np.asarray(side.offsets)))
    return np.fromiter(map(hash, sentences), np.int64, len(side))


def _keys(source: Ragged, target: Ragged) -> dict[str, np.ndarray]:
    sources, targets = _hashes(source), _hashes(target)
    return {"pairs": sources * 31 + targets, "sources": sources, "targets": targets}


def _found(keys: np.ndarray, ordered: np.ndarray) -> int:
    return int(np.sum(ordered[np.searchsorted(ordered, keys).clip(max=len(ordered) - 1)] == keys))


def _table(rows: list[list[object]]) -> list[str]:
    cells = [[f"{cell:,}" if isinstance(cell, int) else str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  " + "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in cells]


def _histogram(source: np.ndarray, target: np.ndarray) -> list[str]:
    longest = int(max(source.max(), target.max()))
    # Equal bins for all but the longest hundredth, which would squeeze the rest into one or two.
    usual = int(np.percentile(np.maximum(source, target), 99))
    step = -(-usual // 10)
    edges = [*range(1, usual + step + 1, step)]
    edges += [longest + 1] if edges[-1] <= longest else []
    counts = [np.histogram(lengths, edges)[0] for lengths in (source, target)]
    most = max(count.max() for count in counts)
    rows: list[list[object]] = [["pieces", "source", "", "target", ""]]
    for index, (low, high) in enumerate(pairwise(edges)):
        rows.append([f"{low}-{high - 1}"])
        for count in counts:
            rows[-1] += [int(count[index]), ("#" * -(-count[index] * _BAR // most)).ljust(_BAR)]
    rows.append(["mean", f"{source.mean():.1f}", "", f"{target.mean():.1f}", ""])
    return [line.rstrip() for line in _table(rows)]


def _printable(text: str) -> str:
    # A corpus may hold escape sequences, which a terminal would obey.
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def audit(corpus: Corpus) -> list[str]:
    summary, train = corpus.summary, corpus.train
    keys = {"train": _keys(train.source, train.target)}
    for name, set_ in evaluation_sets(corpus).items():
        keys[name] = _keys(*(Ragged.from_lists(corpus.tokenizer.encode(s)) for s in (set_.sources, set_.references)))
    ordered = {name: {kind: np.sort(values) for kind, values in kinds.items()} for name, kinds in keys.items()}

    sets: list[list[object]] = [["", "pairs", "duplicates", "identical sides"]]
    overlap: list[list[object]] = [["", *keys["train"]]]
    for index, (name, kinds) in enumerate(keys.items()):
        repeats = int(np.sum(np.diff(ordered[name]["pairs"]) == 0))
        label = f"{name} (split off)" if name in summary["split_off"] else name
        sets.append([label, summary["pairs"][name], repeats, int(np.sum(kinds["sources"] == kinds["targets"]))])
        for earlier in list(keys)[:index]:
            overlap.append([f"{name} in {earlier}", *(_found(kinds[kind], ordered[earlier][kind]) for kind in kinds)])

    # From start to end, since a corpus that has slipped by a line is still right at the top.
    step = max(1, (len(train) - 1) // 4)
    samples = range(len(train) - 1, -1, -step)[:5][::-1]
    lines = [
        f"{summary['name']}: {summary['source']} to {summary['target']}, {summary['vocab_size']:,} pieces, "
        f"BLEU tokenizer {corpus.bleu_tokenize}, fingerprint {corpus.fingerprint}",
        "",
        *_table(sets),
        "",
        f"{sum(summary['dropped'].values()):,} dropped from training",
        *(f"  {count:,} {reason}" for reason, count in summary["dropped"].items()),
        "",
        "Overlap between sets",
        *_table(overlap),
        "",
        "Training sentence lengths",
        *_histogram(train.source.lengths, train.target.lengths),
        "",
        "Training samples",
    ]
    for index, (source, target) in zip(samples, training_pairs(corpus, samples), strict=True):
        lines += [f"  {index + 1:>9,}  {source}", f"  {'':>9}  {target}"]
    return [_printable(line) for line in [*lines, "", f"Prepared in {corpus.folder}"]]
