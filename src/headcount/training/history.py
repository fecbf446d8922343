"""One row for each update, in `history.jsonl` and the logger; also progress, and noticing divergence."""

import json
import math
import os
import time
from typing import Any

import lightning as L
import torch

from headcount.runs import RunFolder
from headcount.storage import write_bytes
from headcount.training.datamodule import Update
from headcount.training.outcomes import Diverged

# Reading a loss waits for the GPU, so rows are written a few at a time.
FLUSH_STEPS = 20
LOGGED_ROWS = 1000


def as_lines(rows: list[dict[str, Any]]) -> bytes:
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


def log_rows(logger: Any, rows: list[dict[str, Any]], steps: int) -> None:
    """A long run's curves are thinned, but no row that was validated is left out."""
    for row in rows:
        if row["step"] % -(-steps // LOGGED_ROWS) == 0 or "val/perplexity" in row:
            speed = {"tokens_per_second": row["tokens"] / row["seconds"]}
            logger.log_metrics({key: value for key, value in row.items() if key != "step"} | speed, row["step"])


class History(L.Callback):
    def __init__(self, run: RunFolder) -> None:
        self.run = run
        self.pending: list[dict[str, Any]] = []
        self.tokens, self.seconds = 0, 0.0
        self.clock = 0.0

    def on_train_start(self, trainer: L.Trainer, module: L.LightningModule) -> None:
        if trainer.is_global_zero:
            # Rows after the checkpoint are about to be trained again.
            write_bytes(self.run.history, as_lines(self.run.read_history()[: trainer.global_step]))
        self.restart_clock()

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
        self.flush(trainer, durable=True)
        if not all(weight.isfinite().all() for weight in module.parameters()):
            raise Diverged(f"the weights are not finite after step {trainer.global_step}")

    def flush(self, trainer: L.Trainer, durable: bool = False) -> None:
        rows = [
            {key: value.item() if torch.is_tensor(value) else value for key, value in row.items()}
            for row in self.pending
        ]
        self.pending = []
        sound = next((index for index, row in enumerate(rows) if not math.isfinite(row["train/loss"])), len(rows))
        if trainer.is_global_zero:
            with self.run.history.open("ab") as file:
                file.write(as_lines(rows[:sound]))
                if durable:
                    file.flush()
                    os.fsync(file.fileno())
            if sound:
                log_rows(trainer.logger, rows[:sound], trainer.max_steps)
                last = rows[sound - 1]
                progress = {"loss": last["train/loss"], "tokens_per_second": last["tokens"] / last["seconds"]}
                self.run.set_status("running", step=last["step"], steps=trainer.max_steps, **progress)
        if sound < len(rows):
            raise Diverged(f"the loss is {rows[sound]['train/loss']} at step {rows[sound]['step']}")

    def state_dict(self) -> dict[str, Any]:
        return {"tokens": self.tokens, "seconds": self.seconds}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.tokens, self.seconds = state["tokens"], state["seconds"]
