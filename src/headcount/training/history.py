"""One row for each update, in `history.jsonl` and the logger; also progress, and noticing divergence."""

import json
import math
import time
from typing import Any

import lightning as L
import torch

from headcount.runs import RunFolder
from headcount.storage import write_bytes
from headcount.tracking import log_rows
from headcount.training.datamodule import Update
from headcount.training.outcomes import Diverged

# Reading a loss waits for the GPU, so rows are written a few at a time.
FLUSH_STEPS = 20
STATUS_SECONDS = 0.5


class History(L.Callback):
    """A checkpoint carries the history up to its step, so the two agree whatever became of the file."""

    def __init__(self, run: RunFolder) -> None:
        self.run = run
        self.lines: list[str] = []
        self.pending: list[dict[str, Any]] = []
        self.tokens, self.seconds = 0, 0.0
        self.clock, self.status_due = 0.0, 0.0

    def on_train_start(self, trainer: L.Trainer, module: L.LightningModule) -> None:
        if trainer.is_global_zero:
            print(f"{time.strftime('%Y-%m-%d %H:%M:%S')} Training from step {trainer.global_step}")
            self.rewrite()
        self.restart_clock()

    def rewrite(self) -> None:
        write_bytes(self.run.history, "".join(self.lines).encode())

    def restart_clock(self) -> None:
        """The time since the last update went to something other than training."""
        self.clock = time.perf_counter()

    def on_train_batch_start(self, trainer: L.Trainer, *_: Any) -> None:
        if trainer.global_step % FLUSH_STEPS == 0 or trainer.global_step == 1:
            self.flush(trainer)

    def on_train_batch_end(self, trainer: L.Trainer, module: Any, outputs: Any, update: Update, index: int) -> None:
        self.tokens += update.tokens
        self.count_time()
        module.row.update(step=trainer.global_step, tokens=self.tokens, seconds=self.seconds)
        self.pending.append(module.row)

    def count_time(self) -> None:
        self.seconds += time.perf_counter() - self.clock
        self.restart_clock()

    def on_validation_start(self, trainer: L.Trainer, module: Any) -> None:
        if module.device.type == "cuda":  # the updates that are still queued are training time
            torch.cuda.synchronize()
            self.count_time()
            module.row["seconds"] = self.seconds

    def on_validation_end(self, trainer: L.Trainer, module: L.LightningModule) -> None:
        self.restart_clock()

    def on_train_end(self, trainer: L.Trainer, module: L.LightningModule) -> None:
        self.flush(trainer)
        if trainer.is_global_zero:
            self.rewrite()  # durably, since the checkpoint is about to go
        if not all(weight.isfinite().all() for weight in module.parameters()):
            raise Diverged(f"the weights are not finite after step {trainer.global_step}")

    def flush(self, trainer: L.Trainer) -> None:
        rows = [
            {key: value.item() if torch.is_tensor(value) else value for key, value in row.items()}
            for row in self.pending
        ]
        self.pending = []
        sound = next((index for index, row in enumerate(rows) if not math.isfinite(row["train/loss"])), len(rows))
        if trainer.is_global_zero and sound:
            self.record(trainer, rows[:sound])
        if sound < len(rows):
            raise Diverged(f"the loss is {rows[sound]['train/loss']} at step {rows[sound]['step']}")

    def record(self, trainer: L.Trainer, rows: list[dict[str, Any]]) -> None:
        self.lines.append("".join(json.dumps(row) + "\n" for row in rows))
        with self.run.history.open("ab") as file:
            file.write(self.lines[-1].encode())
        log_rows(trainer.logger, rows, trainer.max_steps)
        for row in rows:
            if "val/perplexity" in row:
                print(f"Step {row['step']}: loss {row['train/loss']:.3f}, perplexity {row['val/perplexity']:.2f}")
        last = rows[-1]
        # A short batch of rows comes before a checkpoint or an end, which the status should show.
        if len(rows) < FLUSH_STEPS or time.monotonic() >= self.status_due:
            self.status_due = time.monotonic() + STATUS_SECONDS
            progress = {"loss": last["train/loss"], "tokens_per_second": last["tokens"] / last["seconds"]}
            self.run.set_status("running", step=last["step"], steps=trainer.max_steps, **progress)

    def state_dict(self) -> dict[str, Any]:
        return {"tokens": self.tokens, "seconds": self.seconds, "lines": self.lines}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.tokens, self.seconds, self.lines = state["tokens"], state["seconds"], state["lines"]
