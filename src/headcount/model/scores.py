"""How well a query matches a key (section 3.2.1)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from headcount.model.additive import logits_in_chunks, visible_additive_logits
from headcount.model.dropout import dropout

# On a CPU, two batched products and a softmax train faster than the fused kernel until the logits outgrow the cache.
FUSED_CPU_KEYS = 256


class Score(nn.Module):
    """A new score writes `forward`. It may also override `attend` with a faster way to the same result."""

    def __init__(self, heads: int, d_k: int) -> None:
        super().__init__()
        self.heads, self.d_k = heads, d_k

    def forward(self, q_BHLK: Tensor, k_BHSK: Tensor) -> Tensor:
        """The logits, as [B, H, L, S]."""
        raise NotImplementedError

    def visible_logits(self, q_BHLK: Tensor, k_BHSK: Tensor, bias_BHLS: Tensor | None) -> Tensor:
        """The logits, which need be right only where the bias leaves a key."""
        return self(q_BHLK, k_BHSK)

    def attend(self, q_BHLK: Tensor, k_BHSK: Tensor, v_BHSV: Tensor, bias_BHLS: Tensor | None, rate: float) -> Tensor:
        """Equation 1. The bias may broadcast, and leaves each query at least one key."""
        return weigh(self.visible_logits(q_BHLK, k_BHSK, bias_BHLS), bias_BHLS, rate) @ v_BHSV


def weigh(logits_BHLS: Tensor, bias_BHLS: Tensor | None = None, rate: float = 0.0) -> Tensor:
    """Attention weights from logits, after dropout."""
    return dropout((logits_BHLS if bias_BHLS is None else logits_BHLS + bias_BHLS).softmax(-1), rate)


class Dot(Score):
    """QKᵀ."""

    @property
    def scale(self) -> float:
        return 1.0

    def forward(self, q_BHLK: Tensor, k_BHSK: Tensor) -> Tensor:
        # Copying keys before the transpose moves whole features at a time.
        return (q_BHLK * self.scale) @ k_BHSK.contiguous().mT

    def attend(self, q_BHLK: Tensor, k_BHSK: Tensor, v_BHSV: Tensor, bias_BHLS: Tensor | None, rate: float) -> Tensor:
        fused_is_slower = q_BHLK.is_cpu and (rate > 0 or (q_BHLK.requires_grad and k_BHSK.size(2) < FUSED_CPU_KEYS))
        # A GPU has no fused kernel for such heads, and torch falls back to float32.
        fused_is_slower |= q_BHLK.is_cuda and q_BHLK.size(3) % 8 > 0
        # The fused kernel knows nothing of a subclass's own logits.
        if fused_is_slower or type(self).forward is not Dot.forward:
            return super().attend(q_BHLK, k_BHSK, v_BHSV, bias_BHLS, rate)
        return F.scaled_dot_product_attention(q_BHLK, k_BHSK, v_BHSV, bias_BHLS, rate, scale=self.scale)


class ScaledDot(Dot):
    """QKᵀ / √d_k."""

    @property
    def scale(self) -> float:
        return self.d_k**-0.5


class Additive(Score):
    """vᵀ tanh(q + k), with one v for each head (Bahdanau et al. 2015)."""

    def __init__(self, heads: int, d_k: int) -> None:
        super().__init__(heads, d_k)
        self.v_HK = nn.Parameter(torch.randn(heads, d_k) * d_k**-0.5)

    def forward(self, q_BHLK: Tensor, k_BHSK: Tensor) -> Tensor:
        hidden_BHLSK = torch.tanh(q_BHLK[:, :, :, None] + k_BHSK[:, :, None])
        return (hidden_BHLSK.flatten(2, 3) @ self.v_HK[:, :, None]).view(hidden_BHLSK.shape[:-1])

    def visible_logits(self, q_BHLK: Tensor, k_BHSK: Tensor, bias_BHLS: Tensor | None) -> Tensor:
        if type(self).forward is not Additive.forward:
            return self(q_BHLK, k_BHSK)
        if not q_BHLK.is_cpu:
            return logits_in_chunks(self, q_BHLK, k_BHSK)
        return visible_additive_logits(q_BHLK, k_BHSK, self.v_HK, bias_BHLS)
