"""Stored pairs to a tokenizer and flat files of ids, a batch at a time."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from headcount.data.corpus import TOKENIZER_FILE, Ragged, id_type
from headcount.data.store import StoredPairs
from headcount.data.tokenizer import Tokenizer, train_tokenizer
from headcount.errors import UserError
from headcount.limits import MAX_TRAIN_PIECES

# The tokenizer is learned from a sample of at most this many pairs, which bounds its time and memory.
TOKENIZER_PAIRS = 400_000
# sentencepiece skips sentences of over 4,192 bytes, and fails if that leaves none.
_SAMPLED_CHARACTERS = 1000
_NOTHING_FITS = f"every training pair is over {MAX_TRAIN_PIECES} pieces; put one sentence on each line"


def learn_tokenizer(pairs: StoredPairs, wanted: np.ndarray, vocab_size: int, folder: Path) -> Tokenizer:
    sample = np.zeros_like(wanted)
    sample[np.random.RandomState(0).permutation(np.flatnonzero(wanted))[:TOKENIZER_PAIRS]] = True

    def sentences() -> Iterator[str]:
        for sources, targets in pairs.batches(sample):
            yield from (sentence[:_SAMPLED_CHARACTERS] for sentence in sources + targets)

    (folder / TOKENIZER_FILE).write_bytes(train_tokenizer(sentences(), vocab_size))
    return Tokenizer(folder / TOKENIZER_FILE)


def write_ids(pairs: StoredPairs, wanted: np.ndarray, tokenizer: Tokenizer, folder: Path) -> int:
    """Write both sides of the wanted pairs that are short enough to train on, and return their number."""
    lengths: dict[str, list[np.ndarray]] = {"source": [], "target": []}
    for batch in pairs.batches(wanted):
        sides = [Ragged.from_lists(tokenizer.encode(sentences)) for sentences in batch]
        fits = np.maximum(sides[0].lengths, sides[1].lengths) <= MAX_TRAIN_PIECES
        for name, side in zip(lengths, sides, strict=True):
            lengths[name].append(side.lengths[fits])
            with (folder / f"{name}.ids").open("ab") as file:
                file.write(side.ids[np.repeat(fits, side.lengths)].astype(id_type(tokenizer.vocab_size)).tobytes())
    for name, parts in lengths.items():
        np.save(folder / f"{name}.offsets.npy", np.cumsum(np.concatenate([[0], *parts])).astype("<i8"))
    if not (count := sum(map(len, lengths["source"]))):
        raise UserError(_NOTHING_FITS)
    return count
