"""Random sentence pairs, and the ways in which they can share a batch."""

from typing import NamedTuple

import torch
from torch import Tensor

from headcount.data.batching import Batch
from headcount.model.rows import PADDING, Rows
from headcount.model.scores import FUSED_CPU_KEYS

VOCABULARY = 23
# Source and target lengths: one token, and each side longer than the other.
LENGTHS = [(7, 9), (1, 4), (11, 1), (4, 6)]
# Past the lengths at which attention changes kernel and a window is cut into blocks.
LONG_ROW = FUSED_CPU_KEYS + 9
# So far into a long row, the sentences lie across the edge of a block.
LONG_ROW_INDENT = 123


class Pair(NamedTuple):
    number: int
    source: Tensor
    target: Tensor
    labels: Tensor


def random_ids(*shape: int) -> Tensor:
    return torch.randint(VOCABULARY, shape)


def random_pairs() -> list[Pair]:
    return [Pair(number, *map(random_ids, (s, t, t))) for number, (s, t) in enumerate(LENGTHS)]


def lay_out(rows: list[list[Pair]], width: int = 0, indent: int = 0) -> Batch:
    """Each row's pairs end to end. Padding holds random tokens, so that reading it shows."""

    def side(name: str) -> Rows:
        slots = max(width, *(indent + sum(len(getattr(pair, name)) for pair in row) for row in rows))
        ids_BL = random_ids(len(rows), slots)
        laid = Rows(ids_BL, torch.zeros_like(ids_BL), torch.full_like(ids_BL, PADDING))
        for index, row in enumerate(rows):
            start = indent
            for pair in row:
                ids = getattr(pair, name)
                place = index, slice(start, start := start + len(ids))
                laid.ids_BL[place], laid.positions_BL[place] = ids, torch.arange(len(ids))
                laid.sentences_BL[place] = pair.number
        return laid

    return Batch(side("source"), side("target"), side("labels").ids_BL)


def layouts(pairs: list[Pair]) -> dict[str, Batch]:
    """Real tokens come in the same order in each."""
    return {
        "a padded batch": lay_out([[pair] for pair in pairs]),
        "packed rows": lay_out([pairs[:2], pairs[2:]]),
        "a long packed row": lay_out([pairs], LONG_ROW, LONG_ROW_INDENT),
    }
