"""Sentences laid out in rows. Several may share a row, so every token says which it belongs to and where it stands."""

from typing import NamedTuple

import torch
from torch import Tensor

PADDING = -1


class Rows(NamedTuple):
    ids_BL: Tensor
    positions_BL: Tensor  # within the sentence, from 0
    sentences_BL: Tensor  # a number that is the same for a source and its target; PADDING in empty slots

    @classmethod
    def padded(cls, sentences: list[list[int]], device: torch.device | str = "cpu") -> "Rows":
        """One sentence to a row."""
        width = max(map(len, sentences))
        ids_BL = torch.tensor([ids + [0] * (width - len(ids)) for ids in sentences], device=device)
        slots_L = torch.arange(width, device=device)
        real_BL = slots_L < torch.tensor([[len(ids)] for ids in sentences], device=device)
        numbers_B1 = torch.arange(len(sentences), device=device)[:, None]
        return cls(ids_BL, slots_L * real_BL, torch.where(real_BL, numbers_B1, PADDING))

    @property
    def real_BL(self) -> Tensor:
        return self.sentences_BL != PADDING

    def select(self, index: Tensor) -> "Rows":
        return Rows(*(field.index_select(0, index) for field in self))
