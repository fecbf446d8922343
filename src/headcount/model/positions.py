"""Ways to tell the model about word order (section 3.5). Each stack has its own instance."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from headcount.limits import MAX_POSITIONS


@dataclass(frozen=True)
class StackShape:
    d_model: int
    heads: int
    d_k: int
    causal: bool


class Positions(nn.Module):
    """No positions at all. A variant overrides any of the three hooks; the last two act on self-attention only."""

    def __init__(self, shape: StackShape) -> None:
        super().__init__()
        self.shape = shape

    def embed(self, x_BLD: Tensor, positions_BL: Tensor) -> Tensor:
        return x_BLD

    def rotate(self, x_BHLK: Tensor, positions_BL: Tensor) -> Tensor:
        """Applied to queries and to keys."""
        return x_BHLK

    def bias(self, offsets_BLS: Tensor) -> Tensor:
        """Added to the logits, as [B, H, L, S]. An offset is the key's position minus the query's."""
        return torch.zeros_like(offsets_BLS)[:, None]

    def has(self, hook: str) -> bool:
        return getattr(type(self), hook) is not getattr(Positions, hook)


def angles(width: int, base: float) -> Tensor:
    """pos / base^(2i / width), in float64 so that far positions stay exact."""
    if not base > 0:
        raise ValueError(f"the base of the positions must be above 0, not {base}")
    exponents = torch.arange(0, width, 2, dtype=torch.float64) / width
    return torch.arange(MAX_POSITIONS, dtype=torch.float64)[:, None] / base**exponents


class Sinusoidal(Positions):
    """PE(pos, 2i) = sin(pos / 10000^(2i/d)) and PE(pos, 2i+1) = cos(pos / 10000^(2i/d))."""

    table: Tensor

    def __init__(self, shape: StackShape, base: float) -> None:
        super().__init__(shape)
        theta = angles(shape.d_model, base)
        table = torch.stack([theta.sin(), theta.cos()], -1).flatten(1)[:, : shape.d_model]
        self.register_buffer("table", table.to(torch.get_default_dtype()), persistent=False)

    def embed(self, x_BLD: Tensor, positions_BL: Tensor) -> Tensor:
        return x_BLD + F.embedding(positions_BL, self.table)


class Learned(Positions):
    """One trained vector for each position (Gehring et al. 2017; row E of Table 3)."""

    def __init__(self, shape: StackShape) -> None:
        super().__init__(shape)
        self.table = nn.Parameter(torch.randn(MAX_POSITIONS, shape.d_model) * shape.d_model**-0.5)

    def embed(self, x_BLD: Tensor, positions_BL: Tensor) -> Tensor:
        # Scaled as the word embeddings are, so that both start at the same size and learn at the same pace.
        return x_BLD + F.embedding(positions_BL, self.table) * math.sqrt(self.shape.d_model)


class Rotary(Positions):
    """Each pair of features turns by an angle that grows with position (Su et al. 2021)."""

    table: Tensor

    def __init__(self, shape: StackShape, base: float) -> None:
        super().__init__(shape)
        if shape.d_k % 2:
            raise ValueError(f"rotary positions turn pairs of features, so d_k must be even, not {shape.d_k}")
        theta = angles(shape.d_k, base)
        table = torch.stack([theta.cos(), theta.sin()], -1).flatten(1)
        self.register_buffer("table", table.to(torch.get_default_dtype()), persistent=False)

    def rotate(self, x_BHLK: Tensor, positions_BL: Tensor) -> Tensor:
        def pairs(x: Tensor) -> Tensor:
            wide = x.to(torch.promote_types(self.table.dtype, torch.float32))  # there is no complex bfloat16
            return torch.view_as_complex(wide.unflatten(-1, (-1, 2)))

        turned = pairs(x_BHLK) * pairs(F.embedding(positions_BL, self.table)[:, None])
        return torch.view_as_real(turned).flatten(-2).to(x_BHLK.dtype)


class Alibi(Positions):
    """Logits fall with distance, at a fixed slope for each head (Press et al. 2022). Symmetric in the encoder."""

    slopes_H11: Tensor

    def __init__(self, shape: StackShape) -> None:
        super().__init__(shape)
        # Heads beyond a power of two take every other slope of the next power, as in the authors' code.
        power = 2 ** int(math.log2(shape.heads))
        exponents = [*range(1, power + 1), *(extra + 0.5 for extra in range(shape.heads - power))]
        slopes_H = torch.tensor([2 ** (-8 * exponent / power) for exponent in exponents])
        self.register_buffer("slopes_H11", slopes_H[:, None, None], persistent=False)

    def bias(self, offsets_BLS: Tensor) -> Tensor:
        return -self.slopes_H11 * offsets_BLS.abs()[:, None].to(self.slopes_H11.dtype)


class Relative(Positions):
    """A trained bias for each head and bucket of offsets, shared by a stack's layers (T5; Raffel et al. 2020)."""

    buckets: Tensor

    def __init__(self, shape: StackShape, buckets: int, max_distance: int) -> None:
        super().__init__(shape)
        each_way = buckets if shape.causal else buckets // 2
        exact = each_way // 2
        if not 0 < exact < max_distance:
            raise ValueError("relative positions need at least 4 buckets, and max_distance above half their number")
        self.max_distance = max_distance
        offsets = torch.arange(-max_distance, max_distance + 1)
        distances = (-offsets).clamp(min=0) if shape.causal else offsets.abs()
        # Near distances have a bucket each, and far ones share buckets that widen logarithmically.
        far = exact + torch.log(distances.clamp(min=1) / exact) / math.log(max_distance / exact) * (each_way - exact)
        index = torch.where(distances < exact, distances, far.long().clamp(max=each_way - 1))
        self.register_buffer("buckets", index if shape.causal else index + each_way * (offsets > 0), persistent=False)
        self.table = nn.Parameter(torch.randn(shape.heads, buckets))

    def bias(self, offsets_BLS: Tensor) -> Tensor:
        index_BLS = offsets_BLS.clamp(-self.max_distance, self.max_distance) + self.max_distance
        by_offset = self.table[None, :, self.buckets].expand(len(index_BLS), -1, -1)
        index_BHN = index_BLS.flatten(1)[:, None].expand(-1, self.shape.heads, -1)
        return by_offset.gather(2, index_BHN).unflatten(2, index_BLS.shape[1:])
