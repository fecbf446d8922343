"""A live table on a terminal, and plain lines elsewhere."""

import os
import time
from contextlib import suppress
from typing import Any, Self

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from headcount.job import Job, Outcome
from headcount.storage import read_json

TERMINAL_SECONDS, PLAIN_SECONDS = 0.5, 30
MOST_ROWS = 20


def describe(state: dict[str, Any]) -> str:
    if "loss" not in state:
        return state.get("phase", "starting")
    speed = f"{state['tokens_per_second']:,.0f} tokens/s"
    return f"step {state['step']:,}/{state['steps']:,}, loss {state['loss']:.3f}, {speed}"


class Progress:
    def __init__(self, total: int, quiet: bool = False) -> None:
        self.console = Console(stderr=True, markup=False, highlight=False, emoji=False, quiet=quiet)
        self.live = Live(console=self.console, auto_refresh=False, transient=True)
        self.total, self.outcomes = total, dict[str, Outcome]()
        self.started: dict[str, float] = {}
        self.shown_at = time.monotonic()

    def __enter__(self) -> Self:
        if self.console.is_terminal:
            self.live.start()
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(OSError):
            self.live.stop()

    def say(self, line: str) -> None:
        with suppress(OSError):  # a terminal that has gone must not keep workers from being stopped in order
            self.console.print(line, soft_wrap=True)

    def update(self, jobs: list[Job], notes: dict[str, str] | None = None) -> None:
        """`notes` say, by run, why a job is not running."""
        now, on_terminal = time.monotonic(), self.console.is_terminal
        for job in jobs:
            self.started.setdefault(job.path, now)
        if now - self.shown_at < (TERMINAL_SECONDS if on_terminal else PLAIN_SECONDS):
            return
        self.shown_at = now
        table = Table.grid(padding=(0, 2))
        for job in jobs[:MOST_ROWS]:
            state = job.run.state()
            text = describe(state) if state["status"] == "running" else (notes or {}).get(job.path, "starting")
            if not on_terminal:
                self.say(f"{job.title}: {text}")
            done = 1.0 if state.get("phase") == "decoding" else state.get("step", 0) / state.get("steps", 1)
            table.add_row(Text(job.title), ProgressBar(1.0, done, width=16), Text(text))
        if on_terminal:
            table.add_row(
                "all runs", ProgressBar(self.total, len(self.outcomes), 16), f"{len(self.outcomes)}/{self.total}"
            )
            with suppress(OSError):
                self.live.update(table, refresh=True)

    def ended(self, job: Job, outcome: Outcome) -> None:
        self.outcomes[job.path] = outcome
        if self.console.quiet:
            return
        heading = f"[{len(self.outcomes)}/{self.total}] {job.title}: {outcome.status}"
        if outcome.status == "done":
            took = f" in {time.monotonic() - self.started[job.path]:.0f} s" if job.path in self.started else ""
            bleu = read_json(job.run.scores(job.evaluations[0].key))["bleu"]
            self.say(f"{heading}{took}, validation BLEU {bleu:.2f}")
        else:
            log = f" (log: {os.path.relpath(job.run.log)})" if job.run.log.exists() else ""
            self.say(f"{heading}: {outcome.cause}{log}")
