"""A run's folder, as described in docs/run-format.md."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from headcount.errors import UserError
from headcount.storage import read_json, write_json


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

    def evaluation(self, key: str) -> Path:
        return self.path / "evaluations" / key

    def scores(self, key: str) -> Path:
        return self.evaluation(key) / "scores.json"

    def lock(self) -> FileLock:
        """Held by the process that works on the run. The system frees it however that process ends."""
        return FileLock(self.path / ".lock")

    def is_busy(self) -> bool:
        try:
            with self.lock().acquire(blocking=False):
                return False
        except Timeout:
            return True

    def read_history(self) -> list[dict[str, float]]:
        # What follows the last line end is a row that a crash cut short.
        lines = self.history.read_bytes().split(b"\n")[:-1] if self.history.exists() else []
        return [json.loads(line) for line in lines]

    def set_status(self, status: str, **details: Any) -> None:
        write_json(self.status, {"status": status, **details})

    def end(self, status: str, cause: str) -> None:
        """Record why the run stopped, and keep how far it got."""
        before = read_json(self.status) if self.status.exists() else {}
        self.set_status(status, cause=cause, **{key: before[key] for key in ("step", "steps") if key in before})

    def state(self) -> dict[str, Any]:
        """`status` (done, running, interrupted, diverged, failed or missing), with `cause` and progress if known."""
        if not self.status.exists():
            return {"status": "done" if self.result.exists() else "missing"}
        state = read_json(self.status)
        if state["status"] == "running" and not self.is_busy():
            return {**state, "status": "interrupted", "cause": "its process is gone"}
        return state
