"""From a `data` config to a corpus, in three cached steps: the training text, its tokens, and the evaluation sets.

Each step is keyed by the content that it reads, so a new test set or file format tokenises nothing again.
"""

import sys
from dataclasses import asdict, replace
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import Any

from headcount.data import bleu_tokenizer
from headcount.data.cache import cached, file_hash
from headcount.data.config import CORPORA, DataConfig, checked, refuse_if_set
from headcount.data.corpus import TOKENIZER_FILE, Corpus, EvalSet
from headcount.data.encoding import learn_tokenizer, write_ids
from headcount.data.holdout import hold_out
from headcount.data.splits import Row, Split, Splits
from headcount.data.store import StoredPairs, write_pairs
from headcount.data.tokenizer import Tokenizer
from headcount.errors import UserError
from headcount.limits import MAX_INPUT_PIECES, MAX_TRAIN_PIECES
from headcount.storage import digest, read_json, write_json

# From this size on, preparation takes long enough to say so.
_LARGE_PAIRS = 200_000


def prepare(config: dict[str, Any]) -> Corpus:
    data = checked(config)
    if data.bleu_tokenize is not None:
        bleu_tokenizer.check_usable(data.bleu_tokenize)
    splits: Splits = import_module(f"headcount.data.{CORPORA[data.name][0]}").locate(data)
    given = {name: split for name, split in _evaluation_splits(splits).items() if split}
    missing = len(_evaluation_splits(splits)) - len(given)
    if not missing and not splits.long:
        refuse_if_set(data, ["seed", "held_out"], "when the validation and test sets are given")

    @cache
    def evaluation_rows() -> dict[str, list[Row]]:
        return {name: _read(split) for name, split in given.items()}

    def tokenise(folder: Path) -> None:
        evaluation_rows()  # A fault in a small file should not wait for the large one to be tokenised.
        _write_tokens(data, text, missing, folder)

    def assemble(folder: Path) -> None:
        _write_corpus(data, splits, evaluation_rows(), stored["blank"], tokens, folder)

    text = cached("text", splits.train.identity, partial(write_pairs, splits.train))
    stored = read_json(text / "pairs.json")
    tokens = cached("tokens", [stored["hash"], data.vocab_size, missing, data.held_out, data.seed], tokenise)
    identities = [[name, split and split.identity] for name, split in _evaluation_splits(splits).items()]
    labels = [data.name, data.source, data.target, data.bleu_tokenize]
    corpus = Corpus.open(cached("corpora", [text.name, tokens.name, identities, labels], assemble))
    bleu_tokenizer.check_usable(corpus.bleu_tokenize)
    return corpus


def _evaluation_splits(splits: Splits) -> dict[str, Split | None]:
    return {"val": splits.val, **splits.tests, **({"long": splits.long} if splits.long else {})}


def _read(split: Split) -> list[Row]:
    rows = list(split.rows())
    if not any(source and target for _, source, target in rows):
        raise UserError(f"there is no pair with text on both sides in {split.origin}")
    return rows


def _write_tokens(config: DataConfig, text: Path, missing: int, folder: Path) -> None:
    pairs = StoredPairs(text)
    if len(pairs) >= _LARGE_PAIRS:
        print(f"Tokenising {len(pairs):,} pairs, once for all later runs", file=sys.stderr)
    held_out, remaining = hold_out(pairs, missing, config.held_out, config.seed)
    tokenizer = learn_tokenizer(pairs, remaining, config.vocab_size, folder)
    kept, candidates = write_ids(pairs, remaining, tokenizer, folder), int(remaining.sum())
    record = {
        "hash": digest([file_hash(path) for path in sorted(folder.iterdir()) if path.name != TOKENIZER_FILE]),
        "pairs": kept,
        "held_out": [asdict(set_) for set_ in held_out],
        "dropped": {
            "sharing a sentence with a held-out set": len(pairs) - candidates - sum(map(len, held_out)),
            f"over {MAX_TRAIN_PIECES} pieces": candidates - kept,
        },
    }
    write_json(folder / "tokens.json", record)


def _within_limit(name: str, origin: str, rows: list[Row], tokenizer: Tokenizer) -> EvalSet:
    numbers, sources, references = map(list, zip(*rows, strict=True))
    for side, sentences in (("source", sources), ("target", references)):
        for number, ids in zip(numbers, tokenizer.encode(sentences), strict=True):
            if len(ids) > MAX_INPUT_PIECES:
                raise UserError(
                    f"{origin}, line {number}: the {side} has {len(ids):,} pieces and the limit is "
                    f"{MAX_INPUT_PIECES:,}; split or remove that pair"
                )
    return EvalSet(name, sources, references)


def _write_corpus(
    config: DataConfig, splits: Splits, rows: dict[str, list[Row]], blank: int, tokens: Path, folder: Path
) -> None:
    training, tokenizer = read_json(tokens / "tokens.json"), Tokenizer(tokens / TOKENIZER_FILE)
    held_out = (EvalSet(**set_) for set_ in training["held_out"])
    sets = {
        name: _within_limit(name, split.origin, rows[name], tokenizer) if split else replace(next(held_out), name=name)
        for name, split in _evaluation_splits(splits).items()
    }
    val = sets["val"]
    summary = {
        "name": config.name,
        "source": config.source,
        "target": config.target,
        "fingerprint": digest([training["hash"], val.fingerprint, tokenizer.fingerprint]),
        "vocab_size": tokenizer.vocab_size,
        "tokenizer_hash": tokenizer.fingerprint,
        "bleu_tokenize": config.bleu_tokenize or bleu_tokenizer.default_for(config.target, val.references),
        "pairs": {"train": training["pairs"]} | {name: len(set_) for name, set_ in sets.items()},
        "split_off": [name for name in sets if name not in rows],
        "dropped": {why: n for why, n in {"blank on a side": blank, **training["dropped"]}.items() if n},
        "hashes": {"train": training["hash"]} | {name: set_.fingerprint for name, set_ in sets.items()},
    }
    record = {
        "summary": summary,
        "tokens": f"../../{tokens.parent.name}/{tokens.name}",
        "val": asdict(val),
        "tests": [asdict(sets[name]) for name in splits.tests],
        "long": asdict(sets["long"]) if splits.long else None,
    }
    write_json(folder / "corpus.json", record)
