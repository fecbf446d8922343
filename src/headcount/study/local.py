"""The launcher that fills this machine's cores or GPUs, one process to a rank."""

import os
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

from headcount.errors import UserError
from headcount.job import Job, Outcome
from headcount.study.placement import Placement
from headcount.study.processes import Workers
from headcount.study.progress import Progress

POLL_SECONDS = 0.05
# One Ctrl-C can arrive twice, from the terminal and from a program such as `timeout` that passes it on.
ECHO_SECONDS = 0.3


@contextmanager
def stop_requests() -> Iterator[list[int]]:
    """Collects Ctrl-C, SIGTERM, Slurm's warning and the loss of the terminal, so that workers stop in order."""
    received: list[int] = []
    latest = -ECHO_SECONDS

    def note(number: int, _: Any) -> None:
        nonlocal latest
        if time.monotonic() - latest >= ECHO_SECONDS:
            latest = time.monotonic()
            received.append(number)

    numbers = [signal.SIGINT, signal.SIGTERM, signal.SIGUSR2]
    numbers += [] if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN else [signal.SIGHUP]  # as under nohup
    before = {number: signal.signal(number, note) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in before.items():
            # The command is about to exit, and one more Ctrl-C must not cut its last words short.
            signal.signal(number, signal.SIG_IGN if received else handler)


def launch(jobs: list[Job], progress: Progress, external: bool = False) -> int:
    """Returns the signal that stopped the launch, or 0. With `external`, this process is one rank of one job."""
    launcher, forwarded = Launcher(jobs, progress, external), 0
    with stop_requests() as received:
        while launcher.running or (launcher.waiting and not received):
            if len(received) > forwarded:
                forwarded = len(received)
                launcher.stop(ctrl_cs=received.count(signal.SIGINT))
            launcher.collect()
            if received or not launcher.start_next():
                busy = [workers.job for workers in launcher.running if workers.outcome is None]
                progress.update(busy or ([] if received else launcher.waiting[:1]))
                time.sleep(POLL_SECONDS)
    return received[0] if received else 0


class Launcher:
    def __init__(self, jobs: list[Job], progress: Progress, external: bool) -> None:
        self.waiting, self.running, self.progress = list(jobs), list[Workers](), progress
        self.placement = None if external else Placement(jobs)

    def stop(self, ctrl_cs: int) -> None:
        hint = "; Ctrl-C again stops at once" if ctrl_cs else ""
        self.progress.say("Stopping at once" if ctrl_cs > 1 else f"Saving checkpoints{hint}")
        for workers in self.running:
            workers.send(signal.SIGKILL if ctrl_cs > 1 else signal.SIGTERM)

    def collect(self) -> None:
        for workers in list(self.running):
            if workers.poll():
                self.running.remove(workers)
                if self.placement:
                    self.placement.release(workers.job, workers.gpus)
            if workers.outcome and workers.job.path not in self.progress.outcomes:
                self.progress.ended(workers.job, workers.outcome)

    def start_next(self) -> bool:
        """A run that another command is working on is left until it is free, and by then it may be done."""
        for job in self.waiting:
            if self.placement and not self.placement.has_room(job):
                break
            leads = self.placement is not None or os.environ["RANK"] == "0"
            job.run.path.mkdir(parents=True, exist_ok=True)
            lock = job.run.try_lock() if leads else None
            if lock or not leads:
                self.waiting.remove(job)
                self.progress.started.pop(job.path, None)  # waiting for another command is not the run's time
                if outcome := self.start(job, lock):
                    self.progress.ended(job, outcome)
                return True
        return False

    def start(self, job: Job, lock: BinaryIO | None) -> Outcome | None:
        """Gives an outcome if no worker was started."""
        if lock and job.is_settled():
            outcome = job.stored_outcome()
            # Ranks that were started from outside are waiting for this one.
            if self.placement or job.ranks == 1 or outcome != Outcome("done"):
                lock.close()
                return outcome
        gpus = self.placement.take(job) if self.placement else None
        try:
            self.running.append(Workers(job, lock, gpus))
        except (OSError, UserError) as error:
            if self.placement:
                self.placement.release(job, gpus or [])
            return job.failure(error)
        return None
