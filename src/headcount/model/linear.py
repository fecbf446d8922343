"""xWᵀ + b, as fast as a CPU can. Shapes: T tokens, I inputs, O outputs.

torch gives float32 products to MKL, which uses AVX-512 only on Intel's processors, and in bfloat16 it shares a small
layer's weight gradient badly among threads. In those two cases oneDNN is called directly.
"""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

HAS_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
ONEDNN_DTYPES = {torch.bfloat16} if HAS_ONEDNN and torch.ops.mkldnn._is_mkldnn_bf16_supported() else set()
if HAS_ONEDNN and (CPU := torch.cpu.get_capabilities()).get("avx512_f") and "Intel" not in CPU["cpu_name"]:
    ONEDNN_DTYPES.add(torch.float32)
# Below this many multiplications, oneDNN's set-up costs more than it saves.
SMALLEST_PRODUCT = 2**21
SMALL_WEIGHT = 2**17


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    autocast = torch.is_autocast_enabled("cpu") and weight.dtype != torch.float64
    dtype = torch.get_autocast_dtype("cpu") if autocast else weight.dtype
    eager_cpu = x.is_cpu and not torch.compiler.is_compiling()
    if not eager_cpu or dtype not in ONEDNN_DTYPES or x.numel() * len(weight) < SMALLEST_PRODUCT:
        return F.linear(x, weight, bias)
    if autocast:
        x, weight, bias = x.to(dtype), weight.to(dtype), None if bias is None else bias.to(dtype)
    return (OneDnnLinear.apply if torch.is_grad_enabled() else onednn_linear)(x, weight, bias)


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
    """gradᵀx."""
    (T, outputs), inputs = grad_TO.shape, x_TI.size(1)
    if not (x_TI.is_cpu and x_TI.dtype == torch.float32 and torch.float32 in ONEDNN_DTYPES):
        # Each thread sums over its own share of the tokens, which is already in its cache.
        shares = math.gcd(T, torch.get_num_threads()) if x_TI.is_cpu and outputs * inputs <= SMALL_WEIGHT else 1
        if shares > 1:
            return (grad_TO.view(shares, -1, outputs).mT @ x_TI.view(shares, -1, inputs)).sum(0)
        return grad_TO.T @ x_TI
    # oneDNN copies a transposed first operand, so the narrower one goes first.
    return linear(x_TI.T, grad_TO.T).T if outputs > inputs else linear(grad_TO.T, x_TI.T)


class Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)
