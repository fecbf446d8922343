"""Checkpoint averaging (section 6.1), as a running sum."""

from typing import Any

import lightning as L
import torch


class Averaging(L.Callback):
    """Ends training with the mean of the weights at the last update and at equal intervals before it."""

    def __init__(self, steps: int, checkpoints: int, interval: float) -> None:
        self.steps = range(steps, 0, -max(1, round(interval * steps)))[:checkpoints]
        self.sums: list[torch.Tensor] = []
        self.count = 0

    @torch.no_grad()
    def on_train_batch_end(self, trainer: L.Trainer, module: L.LightningModule, *_: Any) -> None:
        if trainer.global_step in self.steps:
            weights = list(module.parameters())
            before = self.sums or [torch.zeros_like(weight) for weight in weights]
            self.sums = [total.to(weight) + weight for total, weight in zip(before, weights, strict=True)]
            self.count += 1

    @torch.no_grad()
    def on_train_end(self, trainer: L.Trainer, module: L.LightningModule) -> None:
        if self.count:  # a callback may have stopped the run before the first of them
            for weight, total in zip(module.parameters(), self.sums, strict=True):
                weight.copy_(total / self.count)

    def state_dict(self) -> dict[str, Any]:
        return {"sums": self.sums, "count": self.count}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.sums, self.count = state["sums"], state["count"]
