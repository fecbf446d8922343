"""xWᵀ + b by the faster library.

torch gives float32 products to MKL, which runs at under half speed on AMD processors. oneDNN, which already does the
bfloat16 ones, has no such bias.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

HAS_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
# Below this many multiplications, oneDNN's set-up costs more than it saves.
SMALLEST_PRODUCT = 2**21


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    in_float32 = x.is_cpu and x.dtype == weight.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    if HAS_ONEDNN and in_float32 and x.numel() * len(weight) >= SMALLEST_PRODUCT:
        return (OneDnnLinear.apply if torch.is_grad_enabled() else onednn_linear)(x, weight, bias)
    return F.linear(x, weight, bias)


def onednn_linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


class OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return onednn_linear(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        for_x, for_weight, for_bias = ctx.needs_input_grad
        rows = grad.reshape(-1, len(weight)).contiguous()
        return (
            linear(grad, weight.T) if for_x else None,
            weight_gradient(rows, x.reshape(len(rows), -1).contiguous()) if for_weight else None,
            rows.sum(0) if for_bias else None,
        )


def weight_gradient(grad_TO: Tensor, x_TI: Tensor) -> Tensor:
    """gradᵀx. oneDNN copies a transposed first operand, so the narrower one goes first."""
    if grad_TO.dtype == torch.float32 and grad_TO.is_cpu and grad_TO.size(1) > x_TI.size(1):
        return linear(x_TI.T, grad_TO.T).T
    return linear(grad_TO.T, x_TI.T)


class Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)
