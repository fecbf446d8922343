"""Embeddings and the output layer (section 3.4)."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def table(vocab_size: int, d_model: int) -> nn.Parameter:
    """Rows of about unit length, so that the first logits have unit variance."""
    return nn.Parameter(torch.randn(vocab_size, d_model) * d_model**-0.5)


class Tied(nn.Module):
    """Source, target and output share one matrix (Press and Wolf 2017). Inputs are multiplied by √d_model."""

    def __init__(self, vocab_size: int, d_model: int, scale: bool) -> None:
        super().__init__()
        self.factor = math.sqrt(d_model) if scale else 1.0
        self.output = table(vocab_size, d_model)

    def embed_source(self, ids_BL: Tensor) -> Tensor:
        return F.embedding(ids_BL, self.output) * self.factor

    def embed_target(self, ids_BL: Tensor) -> Tensor:
        return F.embedding(ids_BL, self.output) * self.factor


class Untied(Tied):
    """Three matrices."""

    def __init__(self, vocab_size: int, d_model: int, scale: bool) -> None:
        super().__init__(vocab_size, d_model, scale)
        self.source, self.target = table(vocab_size, d_model), table(vocab_size, d_model)

    def embed_source(self, ids_BL: Tensor) -> Tensor:
        return F.embedding(ids_BL, self.source) * self.factor

    def embed_target(self, ids_BL: Tensor) -> Tensor:
        return F.embedding(ids_BL, self.target) * self.factor
