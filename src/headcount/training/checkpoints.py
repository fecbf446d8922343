"""Checkpoints for resuming: at intervals, and when a signal asks the run to stop."""

import io
import pickle
import signal
import time
from pathlib import Path
from typing import Any

import lightning as L
import torch
import torch.distributed as dist
from lightning.pytorch.plugins.io import TorchCheckpointIO

from headcount.errors import UserError
from headcount.runs import RunFolder
from headcount.storage import FORMAT, check_format, write_bytes
from headcount.training.history import History
from headcount.training.outcomes import Interrupted
from headcount.training.stopping import STOP_SIGNALS, requests


class AtomicCheckpointIO(TorchCheckpointIO):
    """Lightning's own writer goes through the temporary folder, so it can leave half a file, and it hides errors."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        # Through memory, because torch turns a full disk into an error that does not name it.
        content = io.BytesIO()
        torch.save({**checkpoint, "format": FORMAT}, content)
        write_bytes(Path(path), content.getbuffer())

    def load_checkpoint(self, path: Any, *_: Any, **__: Any) -> dict[str, Any]:
        try:
            checkpoint = torch.load(path, map_location="cpu", weights_only=True)
        except (pickle.UnpicklingError, RuntimeError, EOFError, OSError):
            raise UserError(f"{path} is damaged or holds more than tensors; delete it to start the run again") from None
        check_format(checkpoint.get("format"), Path(path))
        return checkpoint


class Resumable(L.Callback):
    """Acts between updates, when the last one has been validated and recorded."""

    def __init__(self, run: RunFolder, history: History, seconds: float) -> None:
        self.run, self.history, self.seconds = run, history, seconds

    def setup(self, trainer: Any, module: L.LightningModule, stage: str) -> None:
        # Lightning would load the checkpoint first, which rounds float64 weights to float32.
        trainer.precision_plugin.convert_module(module)
        # Its own handling of SIGTERM exits with 0, hangs when one rank alone gets it, and waits for the GPU at every
        # update. It has no public switch.
        trainer._signal_connector.register_signal_handlers = lambda: None
        trainer.fit_loop.epoch_loop._broadcast_sigterm_tensor = lambda: None
        for number in STOP_SIGNALS:
            signal.signal(number, self.request_stop)

    def request_stop(self, *_: Any) -> None:
        requests.append(True)

    def on_train_start(self, trainer: L.Trainer, module: L.LightningModule) -> None:
        self.saved_step, self.saved_at = trainer.global_step, time.monotonic()
        # Agreeing over gloo keeps the GPU's queue full.
        self.group: Any = dist.new_group(backend="gloo") if trainer.world_size > 1 else None

    def on_train_batch_start(self, trainer: L.Trainer, *_: Any) -> None:
        wishes = [bool(requests), time.monotonic() - self.saved_at >= self.seconds]
        flags = torch.tensor(wishes, dtype=torch.int32)
        if self.group is not None:
            dist.all_reduce(flags, group=self.group)
        stop, due = flags.tolist()
        if (stop or due) and trainer.global_step > self.saved_step:
            self.history.flush(trainer)
            trainer.save_checkpoint(self.run.checkpoint, weights_only=False)
            self.saved_step, self.saved_at = trainer.global_step, time.monotonic()
            self.history.restart_clock()
        if stop:
            requests.clear()
            raise Interrupted(f"stopped by a signal after step {trainer.global_step}")
