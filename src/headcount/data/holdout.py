"""Validation and test sets split off from the training pairs, with no sentence left in common."""

import numpy as np

from headcount.data.corpus import EvalSet
from headcount.data.store import StoredPairs
from headcount.errors import UserError
from headcount.limits import MAX_INPUT_PIECES


def hold_out(pairs: StoredPairs, count: int, size: int | None, seed: int) -> tuple[list[EvalSet], np.ndarray]:
    """`count` sets of `size` pairs, and which pairs remain for training. Case does not make a sentence new."""
    if not count:
        return [], np.ones(len(pairs), bool)
    size = size or min(1000, max(1, len(pairs) // 20))
    chosen: list[tuple[str, str]] = []
    taken: set[str] = set()
    # RandomState, unlike Generator, gives the same numbers in every version of numpy.
    for index in np.random.RandomState(seed).permutation(len(pairs)):
        pair = pairs[int(index)]
        sentences = {sentence.casefold() for sentence in pair}
        # A piece is at least a byte, so these fit the limit whichever tokenizer is learned.
        if taken.isdisjoint(sentences) and all(len(sentence.encode()) < MAX_INPUT_PIECES for sentence in pair):
            chosen.append(pair)
            taken |= sentences
            if len(chosen) == count * size:
                break
    remaining = np.fromiter(
        (
            source.casefold() not in taken and target.casefold() not in taken
            for batch in pairs.batches(np.ones(len(pairs), bool))
            for source, target in zip(*batch, strict=True)
        ),
        bool,
    )
    if len(chosen) < count * size or not remaining.any():
        raise UserError(
            f"data.train has too few different pairs to split off {count * size} and still train; "
            "give data.val and data.test, or lower data.held_out"
        )
    sets = [chosen[start : start + size] for start in range(0, len(chosen), size)]
    return [EvalSet("held out", [pair[0] for pair in set_], [pair[1] for pair in set_]) for set_ in sets], remaining
