"""A run's folder, as described in docs/run-format.md."""

import fcntl
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from headcount.errors import UserError
from headcount.storage import read_json, write_json

# The `trainer` settings that say where and how fast a run goes.
MACHINE_SETTINGS = (
    *("accelerator", "devices", "num_nodes", "threads"),
    *("micro_batch_tokens", "checkpoint_seconds", "compile"),
)


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @classmethod
    def finished(cls, path: str | Path) -> "RunFolder":
        """The folder of a run that has its final weights."""
        run = cls(Path(path))
        if not run.config.is_file():
            raise UserError(f"{path} is not a run folder; `headcount status` lists the runs")
        if not run.weights.is_file():
            raise UserError(f"{path} has not finished training; repeat the command that started it")
        return run

    @property
    def config(self) -> Path:
        return self.path / "config.json"

    @property
    def tokenizer(self) -> Path:
        return self.path / "tokenizer.model"

    @property
    def checkpoint(self) -> Path:
        return self.path / "checkpoint.pt"

    @property
    def weights(self) -> Path:
        return self.path / "weights.safetensors"

    @property
    def history(self) -> Path:
        return self.path / "history.jsonl"

    @property
    def log(self) -> Path:
        return self.path / "log.txt"

    @property
    def status(self) -> Path:
        return self.path / "status.json"

    @property
    def result(self) -> Path:
        return self.path / "result.json"

    @property
    def code(self) -> Path:
        return self.path / "code"

    @property
    def profile(self) -> Path:
        return self.path / "profile.txt"

    @property
    def evaluations(self) -> Path:
        return self.path / "evaluations"

    @property
    def lock(self) -> Path:
        return self.path / ".lock"

    def evaluation(self, key: str) -> Path:
        return self.evaluations / key

    def scores(self, key: str) -> Path:
        return self.evaluation(key) / "scores.json"

    def has_training(self) -> bool:
        # In this order, because the checkpoint is deleted once there are weights.
        return self.checkpoint.exists() or self.weights.exists()

    def try_lock(self) -> BinaryIO | None:
        """The right to work on the run, until every process has closed the file or ended, however it ends."""
        file = self.lock.open("ab")
        if flock(file, fcntl.LOCK_EX):
            return file
        file.close()
        return None

    @contextmanager
    def idle(self) -> Iterator[bool]:
        """Whether nothing is working on the run. If so, nothing starts to until the block ends."""
        if not self.lock.exists():
            yield True
            return
        with self.lock.open("rb") as file:
            yield flock(file, fcntl.LOCK_SH)

    def read_history(self) -> list[dict[str, float]]:
        # What follows the last line end is a row that a crash cut short.
        lines = self.history.read_bytes().split(b"\n")[:-1] if self.history.exists() else []
        try:
            return [json.loads(line) for line in lines]
        except ValueError as error:
            raise UserError(f"{self.history} is damaged: {error}") from None

    def set_status(self, status: str, **details: Any) -> None:
        write_json(self.status, {"status": status, **details})

    def read_status(self) -> dict[str, Any]:
        try:
            return read_json(self.status)
        except FileNotFoundError:  # it is deleted when the result has been written
            return {"status": "done" if self.result.exists() else "missing"}

    def end(self, status: str, cause: str) -> None:
        """Record why the run stopped, and keep how far it got. Of several ranks' causes, the first stands."""
        before = self.read_status()
        if before["status"] == "running":
            self.set_status(status, cause=cause, **{key: before[key] for key in ("step", "steps") if key in before})

    def state(self) -> dict[str, Any]:
        """`status` (done, running, interrupted, diverged, failed or missing), with `cause` and progress if known."""
        with self.idle() as idle:
            state = self.read_status()
        if state["status"] == "running" and idle:
            return {**state, "status": "interrupted", "cause": "its process is gone"}
        return state


def flock(file: BinaryIO, kind: int) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError as error:
        raise UserError(f"cannot lock {file.name} ({error.strerror}); set out= to a file system with flock") from None
    return True
