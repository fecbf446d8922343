"""Optimisers (section 5.3). Each is built from the model, so that it can treat its matrices apart."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor

from headcount.hardware import has_fast_bf16
from headcount.model.cost import layer_matrices
from headcount.model.transformer import Transformer


def decay_groups(parameters: list[torch.nn.Parameter]) -> list[dict[str, Any]]:
    """Biases and norm gains are not decayed."""
    return [
        {"params": [parameter for parameter in parameters if parameter.dim() > 1]},
        {"params": [parameter for parameter in parameters if parameter.dim() <= 1], "weight_decay": 0.0},
    ]


class Adam(torch.optim.Adam):
    def __init__(self, model: Transformer, lr: float, betas: tuple[float, float], eps: float) -> None:
        super().__init__(model.parameters(), lr, betas, eps, fused=True)


class AdamW(torch.optim.AdamW):
    def __init__(
        self, model: Transformer, lr: float, betas: tuple[float, float], eps: float, weight_decay: float
    ) -> None:
        super().__init__(decay_groups(list(model.parameters())), lr, betas, eps, weight_decay, fused=True)


class Muon(torch.optim.AdamW):
    """Orthogonalised momentum for the layers' matrices (Jordan et al. 2024), and AdamW for the rest.

    The step is that of `torch.optim.Muon(adjust_lr_fn="match_rms_adamw")`, with matrices of one shape taken together.
    """

    def __init__(
        self,
        model: Transformer,
        lr: float,
        momentum: float,
        betas: tuple[float, float],
        eps: float,
        weight_decay: float,
    ) -> None:
        if not 0 <= momentum < 1:
            raise ValueError(f"momentum must be from 0 to below 1, not {momentum}")
        matrices = dict.fromkeys(layer_matrices(model))
        by_shape = defaultdict(list)
        for matrix in matrices:
            by_shape[tuple(sorted(matrix.shape))].append(matrix)
        groups = decay_groups([parameter for parameter in model.parameters() if parameter not in matrices])
        groups += [{"params": alike, "momentum": momentum} for alike in by_shape.values()]
        super().__init__(groups, lr, betas, eps, weight_decay, fused=True)

    def step(self, closure: Any = None) -> Any:
        loss = None if closure is None else closure()
        groups = self.param_groups
        self.param_groups = [group for group in groups if "momentum" not in group]
        try:
            super().step()
        finally:
            self.param_groups = groups
        for group in groups:
            if "momentum" in group:
                self.step_matrices(group)
        return loss

    @torch.no_grad()
    def step_matrices(self, group: dict[str, Any]) -> None:
        matrices = [matrix for matrix in group["params"] if matrix.grad is not None]
        if not matrices:
            return
        for matrix in matrices:
            if not self.state[matrix]:
                self.state[matrix] = {"step": torch.zeros(()), "velocity": torch.zeros_like(matrix)}
        grads, velocities = (
            [matrix.grad for matrix in matrices],
            [self.state[matrix]["velocity"] for matrix in matrices],
        )
        torch._foreach_lerp_(velocities, grads, 1 - group["momentum"])
        nesterov = torch._foreach_lerp(grads, velocities, group["momentum"])
        half = matrices[0].dtype == torch.float32 and has_fast_bf16(matrices[0].device.type)
        dtype = torch.bfloat16 if half else matrices[0].dtype
        updates = orthogonalise(torch.stack([wide(direction) for direction in nesterov]).to(dtype))
        torch._foreach_mul_(matrices, 1 - group["lr"] * group["weight_decay"])
        # At this size the update has about the RMS of AdamW's, so both take the same rate.
        size = 0.2 * updates.size(2) ** 0.5
        updates = updates.to(matrices[0].dtype)
        torch._foreach_add_([wide(matrix) for matrix in matrices], updates.unbind(), alpha=-group["lr"] * size)


def wide(matrix: Tensor) -> Tensor:
    return matrix.T if matrix.size(0) > matrix.size(1) else matrix


def orthogonalise(x: Tensor) -> Tensor:
    """Five Newton-Schulz steps, which take each singular value of a stack of wide matrices to near 1."""
    x = x / torch.linalg.vector_norm(x, dim=(1, 2), keepdim=True).clamp(min=1e-7)
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x
