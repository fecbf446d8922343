"""`debug=profile`: where an update spends its time."""

from typing import Any

import lightning as L
import torch

from headcount.runs import RunFolder
from headcount.storage import write_bytes

PROFILED_STEPS = 5


class Profile(L.Callback):
    """Watches the last few updates, by which time kernels and buffers are warm."""

    def __init__(self, run: RunFolder) -> None:
        self.run = run
        self.profiler: torch.profiler.profile | None = None

    def on_train_batch_start(self, trainer: L.Trainer, *_: Any) -> None:
        if self.profiler is None and trainer.global_step >= trainer.max_steps - PROFILED_STEPS:
            self.profiler = torch.profiler.profile()
            self.profiler.start()

    def on_train_batch_end(self, trainer: L.Trainer, module: L.LightningModule, *_: Any) -> None:
        if self.profiler is not None and trainer.global_step == trainer.max_steps:
            self.profiler.stop()
            order = "self_cpu_time_total" if module.device.type == "cpu" else "self_device_time_total"
            if trainer.is_global_zero:
                write_bytes(self.run.profile, self.profiler.key_averages().table(order, row_limit=25).encode())
