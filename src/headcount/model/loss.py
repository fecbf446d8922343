"""Label-smoothed cross-entropy (section 5.4), fused with the output layer.

The logits are the largest tensor of a step. The gradient at them is just softmax − target, so each chunk of tokens
needs one softmax and three matrix products, and no logits are kept. Shapes: T tokens, C classes, D model width.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from headcount.model.linear import linear, weight_gradient

CHUNK_TOKENS = {"cpu": 1024, "cuda": 8192}


def chunks(states_TD: Tensor) -> list[slice]:
    size = CHUNK_TOKENS.get(states_TD.device.type, CHUNK_TOKENS["cpu"])
    return [slice(start, start + size) for start in range(0, len(states_TD), size)]


def smoothed_loss(
    states_BLD: Tensor, output_CD: Tensor, labels_BL: Tensor, real_BL: Tensor, smoothing: float, dtype: torch.dtype
) -> Tensor:
    """The sum over real tokens, with the matrix products done in `dtype`."""
    with torch.autocast(states_BLD.device.type, enabled=False):
        states_TD = states_BLD.flatten(0, 1).to(dtype)
        return SmoothedLoss.apply(states_TD, output_CD, labels_BL.flatten(), real_BL.reshape(-1, 1), smoothing)


def token_losses(states_BLD: Tensor, output_CD: Tensor, labels_BL: Tensor) -> Tensor:
    """Each token's unsmoothed negative log-likelihood."""
    states_TD, labels_T = states_BLD.flatten(0, 1), labels_BL.flatten()
    losses = [
        F.cross_entropy(linear(states_TD[chunk], output_CD).to(output_CD.dtype), labels_T[chunk], reduction="none")
        for chunk in chunks(states_TD)
    ]
    return torch.cat(losses).view_as(labels_BL)


class SmoothedLoss(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, states_TD: Tensor, output_CD: Tensor, labels_T: Tensor, real_T1: Tensor, smoothing: float
    ) -> Tensor:
        wide = output_CD.dtype
        weight_CD, mean_D = output_CD.to(states_TD.dtype), output_CD.mean(0)
        real_states_TD = states_TD * real_T1.to(states_TD.dtype)
        grad_states_TD, grad_output_CD = torch.empty_like(states_TD), torch.zeros_like(output_CD)
        losses_T = states_TD.new_empty(labels_T.shape, dtype=wide)
        for chunk in chunks(states_TD):
            logits_TC = linear(states_TD[chunk], weight_CD)
            # Indexing, because a CPU's gather and scatter convert the whole of a bfloat16 tensor.
            right = torch.arange(len(logits_TC), device=logits_TC.device), labels_T[chunk]
            logit_T = logits_TC[right].to(wide)
            grad_TC = torch.softmax(logits_TC, -1, out=logits_TC)
            p_T = grad_TC[right].to(wide)
            # The floor, at 87 nats a token in float32, touches only the logged value and not the gradient.
            losses_T[chunk] = smoothing * logit_T - p_T.clamp(min=torch.finfo(wide).tiny).log()
            grad_TC[right] = (p_T - (1 - smoothing)).to(grad_TC.dtype)
            grad_states_TD[chunk] = linear(grad_TC, weight_CD.T)
            grad_output_CD += weight_gradient(grad_TC, real_states_TD[chunk]).to(wide)
        # The uniform part of the target is linear in the logits, so it needs only the mean of the output matrix.
        total_D = real_states_TD.sum(0, dtype=wide)
        grad_states_TD = (grad_states_TD.to(wide) - smoothing * mean_D) * real_T1
        grad_output_CD -= smoothing / len(output_CD) * total_D
        ctx.save_for_backward(grad_states_TD, grad_output_CD)
        return (losses_T * real_T1[:, 0]).sum() - smoothing * (total_D @ mean_D)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None, None, None]:
        grad_states_TD, grad_output_CD = ctx.saved_tensors
        return grad * grad_states_TD, grad * grad_output_CD, None, None, None
