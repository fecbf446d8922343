"""Which sentences each update trains on, and how they are packed into rows."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from headcount.data.corpus import Ragged
from headcount.data.tokenizer import BOS, EOS, PAD
from headcount.model.rows import PADDING, Rows

# Narrower rows pack badly, and wider ones spend attention on masked pairs. Few distinct widths let kernels be reused.
ROW_WIDTH = 48
WIDTH_STEP = 8
# Room is looked for in this many unfilled rows, which keeps packing linear in the size of the batch.
OPEN_ROWS = 128


class Batch(NamedTuple):
    source: Rows
    target: Rows  # begins with BOS
    labels_BL: Tensor  # ends with EOS

    def to(self, device: torch.device) -> "Batch":
        def move(tensor: Tensor) -> Tensor:
            # From pinned memory the copy does not wait for the GPU.
            return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)

        return Batch(Rows(*map(move, self.source)), Rows(*map(move, self.target)), move(self.labels_BL))


class Order:
    """Each epoch is a permutation that depends on the seed alone, cut into updates of equal numbers of tokens."""

    def __init__(self, target_lengths: np.ndarray, batch_tokens: int, seed: int) -> None:
        self.tokens, self.seed = target_lengths + 1, seed
        self.total = int(self.tokens.sum())
        self.updates_per_epoch = max(1, round(self.total / batch_tokens))
        # A share shorter than the longest sentence could come out empty.
        self.updates_per_epoch = min(self.updates_per_epoch, self.total // int(self.tokens.max()))
        self.epoch = lru_cache(maxsize=1)(self.shuffle)

    def shuffle(self, epoch: int) -> tuple[np.ndarray, np.ndarray]:
        order = np.random.default_rng([self.seed, epoch]).permutation(len(self.tokens))
        shares = np.arange(self.updates_per_epoch + 1) * self.total // self.updates_per_epoch
        return order, np.searchsorted(self.tokens[order].cumsum(), shares, side="right")

    def __getitem__(self, update: int) -> np.ndarray:
        epoch, index = divmod(update, self.updates_per_epoch)
        order, bounds = self.epoch(epoch)
        return order[bounds[index] : bounds[index + 1]]


def lengths_of(side: Ragged, pairs: np.ndarray) -> np.ndarray:
    """With the one token that each side gains."""
    return np.asarray(side.offsets[pairs + 1] - side.offsets[pairs]) + 1


def micro_batches(
    source: Ragged, target: Ragged, pairs: np.ndarray, tokens: int, rank: int = 0, ranks: int = 1
) -> Iterator[Batch]:
    """This rank's share of `pairs`, in batches of about `tokens` at most. A sentence's number is its pair's index."""
    sizes = np.maximum(lengths_of(source, pairs), lengths_of(target, pairs))
    mine = np.argsort(-sizes, kind="stable")[rank::ranks]
    if len(mine):
        ends = sizes[mine].cumsum()
        count = -(-ends[-1] // tokens)
        for part in np.split(pairs[mine], np.searchsorted(ends, np.arange(1, count) * ends[-1] / count, side="right")):
            if len(part):
                yield pack(source, target, part)


def pack(source: Ragged, target: Ragged, pairs: np.ndarray) -> Batch:
    """A pair's two sentences share a row number, so that cross-attention stays within a row."""
    source_lengths, target_lengths = lengths_of(source, pairs), lengths_of(target, pairs)
    rows, source_starts, target_starts = first_fit(source_lengths.tolist(), target_lengths.tolist())
    source_rows = lay_out(source, pairs, rows, source_starts, source_lengths)
    labels = lay_out(target, pairs, rows, target_starts, target_lengths)
    inputs_BL = np.where(labels[1] == 0, BOS, np.roll(labels[0], 1, axis=1))
    return Batch(
        Rows(*map(torch.from_numpy, source_rows)),
        Rows(*map(torch.from_numpy, (inputs_BL, *labels[1:]))),
        torch.from_numpy(labels[0]),
    )


def round_up(length: int) -> int:
    return -(-length // WIDTH_STEP) * WIDTH_STEP


def row_widths(*sides: list[int]) -> list[int]:
    """The side with fewer tokens gets narrower rows, so that both fill up together."""
    widest, most = round_up(max(ROW_WIDTH, *map(max, sides))), max(map(sum, sides))
    return [round_up(max(widest * sum(lengths) // most, *lengths)) for lengths in sides]


def first_fit(source_lengths: list[int], target_lengths: list[int]) -> np.ndarray:
    """Each pair's row, and its first slot on each side. Packs best when long pairs come first."""
    source_width, target_width = row_widths(source_lengths, target_lengths)
    room_to_stay_open = source_width - min(source_lengths), target_width - min(target_lengths)
    open_rows: list[list[int]] = []
    places, rows = [], 0
    for source, target in zip(source_lengths, target_lengths, strict=True):
        source_limit, target_limit = source_width - source, target_width - target
        for row in open_rows:
            if row[2] <= target_limit and row[1] <= source_limit:
                break
        else:
            row = [rows, 0, 0]
            rows += 1
            open_rows = [*open_rows[1 - OPEN_ROWS :], row]
        places.append(tuple(row))
        row[1] += source
        row[2] += target
        if row[1] > room_to_stay_open[0] or row[2] > room_to_stay_open[1]:
            open_rows.remove(row)
    return np.array(places).T


def lay_out(
    side: Ragged, pairs: np.ndarray, rows: np.ndarray, starts: np.ndarray, lengths: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Ids with EOS after each sentence, positions and sentence numbers."""
    shape = rows.max() + 1, round_up((starts + lengths).max())
    owner = np.repeat(np.arange(len(pairs)), lengths)
    position = np.arange(len(owner)) - (lengths.cumsum() - lengths)[owner]
    is_text = position < lengths[owner] - 1
    tokens = np.full(len(owner), EOS)
    tokens[is_text] = side.ids[(side.offsets[pairs][owner] + position)[is_text]]
    ids, positions, sentences = (np.full(shape, fill, dtype=np.int64) for fill in (PAD, 0, PADDING))
    slots = rows[owner], starts[owner] + position
    ids[slots], positions[slots], sentences[slots] = tokens, position, pairs[owner]
    return ids, positions, sentences
