"""Additive logits in bounded memory.

The formula has a hidden layer for every pair of a query and a key. Here only the pairs that the mask leaves are
scored, a chunk at a time, and the backward pass computes each chunk again instead of storing it.
Shapes: P pairs, N queries, M keys, E = heads × d_k.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

CHUNK_VALUES = {"cpu": 2**18, "cuda": 2**24}


def visible_additive_logits(q_BHLK: Tensor, k_BHSK: Tensor, v_HK: Tensor, bias_BHLS: Tensor | None) -> Tensor:
    """vᵀ tanh(q + k) where some head's bias is above minus infinity, and zero elsewhere."""
    (B, H, L, _), S = q_BHLK.shape, k_BHSK.size(2)
    visible = q_BHLK.new_ones((), dtype=torch.bool) if bias_BHLS is None else bias_BHLS.amax(1) > -torch.inf
    row_P, query_P, key_P = visible.expand(B, L, S).nonzero(as_tuple=True)
    q_NE, k_ME = (x.transpose(1, 2).flatten(2).flatten(0, 1) for x in (q_BHLK, k_BHSK))
    # With each head's v on the diagonal, one matrix product serves all heads.
    v_HE = (torch.eye(H, device=v_HK.device)[:, :, None] * v_HK).flatten(1).to(q_NE.dtype)
    query_P = row_P * L + query_P
    logits_PH = PairLogits.apply(q_NE, k_ME, v_HE, query_P, row_P * S + key_P)
    logits = logits_PH.new_zeros(B * L * S, H).index_copy(0, query_P * S + key_P, logits_PH)
    return logits.view(B, L, S, H).permute(0, 3, 1, 2).contiguous()


def hidden_chunks(q_NE: Tensor, k_ME: Tensor, query_P: Tensor, key_P: Tensor) -> Iterator[tuple[slice, Tensor]]:
    pairs = max(1, CHUNK_VALUES.get(q_NE.device.type, CHUNK_VALUES["cpu"]) // q_NE.size(1))
    for start in range(0, len(query_P), pairs):
        chunk = slice(start, start + pairs)
        yield chunk, q_NE.index_select(0, query_P[chunk]).add_(k_ME.index_select(0, key_P[chunk])).tanh_()


class PairLogits(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, q_NE: Tensor, k_ME: Tensor, v_HE: Tensor, query_P: Tensor, key_P: Tensor) -> Tensor:
        ctx.save_for_backward(q_NE, k_ME, v_HE, query_P, key_P)
        logits_PH = q_NE.new_empty(len(query_P), len(v_HE))
        for chunk, hidden_PE in hidden_chunks(q_NE, k_ME, query_P, key_P):
            logits_PH[chunk] = hidden_PE @ v_HE.T
        return logits_PH

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad_PH: Tensor) -> tuple[Tensor, Tensor, Tensor, None, None]:
        q_NE, k_ME, v_HE, query_P, key_P = ctx.saved_tensors
        wide = torch.promote_types(q_NE.dtype, torch.float32)  # long sums lose their small terms in bfloat16
        grad_q, grad_k, grad_v = (x.new_zeros(x.shape, dtype=wide) for x in (q_NE, k_ME, v_HE))
        for chunk, hidden_PE in hidden_chunks(q_NE, k_ME, query_P, key_P):
            grad_v += grad_PH[chunk].T @ hidden_PE
            grad_PE = torch.ops.aten.tanh_backward(grad_PH[chunk] @ v_HE, hidden_PE).to(wide)
            grad_q.index_add_(0, query_P[chunk], grad_PE)
            grad_k.index_add_(0, key_P[chunk], grad_PE)
        return grad_q, grad_k, grad_v, None, None
