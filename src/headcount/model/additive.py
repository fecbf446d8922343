"""Additive logits in bounded memory.

The formula has a hidden layer for every pair of a query and a key. Here pairs are scored a chunk at a time, and the
backward pass computes each chunk again instead of storing it. A CPU scores only the pairs that the mask leaves, and
uses tanh(x) = 2σ(2x) − 1, because it computes the sigmoid σ several times faster.
Shapes: P pairs, N queries, M keys, E = heads × d_k.
"""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

CHUNK_VALUES = {"cpu": 2**18, "cuda": 2**25}


def logits_in_chunks(formula: Callable[[Tensor, Tensor], Tensor], q_BHLK: Tensor, k_BHSK: Tensor) -> Tensor:
    """Every pair, for a GPU, where listing the visible ones would make Python wait."""
    chunks = q_BHLK.contiguous().split(max(1, CHUNK_VALUES["cuda"] // k_BHSK.numel()), 2)
    k_BHSK = k_BHSK.contiguous()
    return torch.cat([checkpoint(formula, q, k_BHSK, use_reentrant=False, preserve_rng_state=False) for q in chunks], 2)


def visible_additive_logits(q_BHLK: Tensor, k_BHSK: Tensor, v_HK: Tensor, bias_BHLS: Tensor | None) -> Tensor:
    """vᵀ tanh(q + k) where some head's bias is above minus infinity, and zero elsewhere."""
    (B, H, L, _), S = q_BHLK.shape, k_BHSK.size(2)
    visible = q_BHLK.new_ones((), dtype=torch.bool) if bias_BHLS is None else bias_BHLS.amax(1) > -torch.inf
    row_P, query_P, key_P = visible.expand(B, L, S).nonzero(as_tuple=True)
    q_NE, k_ME = (x.transpose(1, 2).flatten(2).flatten(0, 1) for x in (q_BHLK, k_BHSK))
    # With each head's v on the diagonal, one matrix product serves all heads.
    v_HE = (torch.eye(H, device=v_HK.device)[:, :, None] * v_HK).flatten(1)
    query_P = row_P * L + query_P
    logits_PH = PairLogits.apply(q_NE, k_ME, v_HE, query_P, row_P * S + key_P)
    logits = logits_PH.new_zeros(B * L * S, H).index_copy(0, query_P * S + key_P, logits_PH)
    return logits.view(B, L, S, H).permute(0, 3, 1, 2).contiguous()


def sigmoid_chunks(q_NE: Tensor, k_ME: Tensor, query_P: Tensor, key_P: Tensor) -> Iterator[tuple[slice, Tensor]]:
    """σ(2(q + k)), never in bfloat16, which would lose a small tanh beside the half."""
    q_NE, k_ME = (2 * x.to(torch.promote_types(x.dtype, torch.float32)) for x in (q_NE, k_ME))
    pairs = max(1, CHUNK_VALUES["cpu"] // q_NE.size(1))
    for start in range(0, len(query_P), pairs):
        chunk = slice(start, start + pairs)
        yield chunk, q_NE.index_select(0, query_P[chunk]).add_(k_ME.index_select(0, key_P[chunk])).sigmoid_()


class PairLogits(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, q_NE: Tensor, k_ME: Tensor, v_HE: Tensor, query_P: Tensor, key_P: Tensor) -> Tensor:
        v_HE = v_HE.to(torch.promote_types(q_NE.dtype, torch.float32))
        ctx.save_for_backward(q_NE, k_ME, v_HE, query_P, key_P)
        halves_PH = v_HE.new_empty(len(query_P), len(v_HE))
        for chunk, sigmoid_PE in sigmoid_chunks(q_NE, k_ME, query_P, key_P):
            torch.mm(sigmoid_PE, v_HE.T, out=halves_PH[chunk])  # with `out`, autocast leaves it alone
        return (2 * halves_PH - v_HE.sum(1)).to(q_NE.dtype)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad_PH: Tensor) -> tuple[Tensor, Tensor, Tensor, None, None]:
        q_NE, k_ME, v_HE, query_P, key_P = ctx.saved_tensors
        grad_PH = grad_PH.to(v_HE.dtype)
        grad_q, grad_k, grad_v = (v_HE.new_zeros(x.shape) for x in (q_NE, k_ME, v_HE))
        with torch.autocast(q_NE.device.type, enabled=False):
            for chunk, sigmoid_PE in sigmoid_chunks(q_NE, k_ME, query_P, key_P):
                grad_v.addmm_(grad_PH[chunk].T, sigmoid_PE)
                grad_PE = torch.ops.aten.sigmoid_backward(grad_PH[chunk] @ v_HE, sigmoid_PE)
                grad_q.index_add_(0, query_P[chunk], grad_PE)
                grad_k.index_add_(0, key_P[chunk], grad_PE)
        return 4 * grad_q, 4 * grad_k, 2 * grad_v - grad_PH.sum(0)[:, None], None, None
