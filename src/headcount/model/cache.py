"""What the decoder remembers between steps."""

from collections.abc import Hashable

import torch
from torch import Tensor


class Cache:
    """Layers store tensors under keys of their own, usually `(self, "name")`."""

    def __init__(self) -> None:
        self.target: dict[Hashable, Tensor] = {}  # first dimension: hypotheses
        self.source: dict[Hashable, Tensor] = {}  # first dimension: source rows, which a beam shares

    def append(self, key: Hashable, new: Tensor, dim: int) -> Tensor:
        """Everything stored under `key` so far, with `new` at the end."""
        self.target[key] = torch.cat([self.target[key], new], dim) if key in self.target else new
        return self.target[key]

    def select(self, hypotheses: Tensor, sources: Tensor | None = None) -> None:
        """Follow the search as it copies, reorders and drops hypotheses, and as sentences finish."""
        self.target = {key: value.index_select(0, hypotheses) for key, value in self.target.items()}
        if sources is not None:
            self.source = {key: value.index_select(0, sources) for key, value in self.source.items()}
