"""The launcher that fills this machine's cores or GPUs, one process to a rank."""

import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager

from headcount.job import Job
from headcount.study.placement import Placement
from headcount.study.processes import Workers
from headcount.study.progress import Progress

POLL_SECONDS = 0.05


@contextmanager
def stop_requests() -> Iterator[list[int]]:
    """Collects Ctrl-C, SIGTERM and the loss of the terminal, so that workers can be stopped in order."""
    received: list[int] = []
    numbers = [n for n in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP) if signal.getsignal(n) != signal.SIG_IGN]
    before = {number: signal.signal(number, lambda number, _: received.append(number)) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def launch(jobs: list[Job], progress: Progress, external: bool = False) -> int:
    """Returns the signal that stopped the launch, or 0. With `external`, this process is one rank of one job."""
    placement = None if external else Placement(jobs)
    waiting, running = list(jobs), list[Workers]()
    with stop_requests() as received:
        forwarded = 0
        while running or (waiting and not received):
            if len(received) > forwarded:
                forwarded = len(received)
                insisted = received.count(signal.SIGINT) > 1
                progress.say("Stopping at once" if insisted else "Saving checkpoints; Ctrl-C again stops at once")
                for workers in running:
                    workers.send(signal.SIGKILL if insisted else signal.SIGTERM)
            for workers in list(running):
                if outcome := workers.poll():
                    running.remove(workers)
                    if placement:
                        placement.release(workers.gpus)
                    if outcome.status == "busy":
                        waiting.append(workers.job)
                    else:
                        progress.ended(workers.job, outcome)
            if not received and len(running) < (placement.at_once if placement else 1):
                # A run that another launch is working on is left until it is free, and by then it may be done.
                job = next((job for job in waiting if external or not job.run.is_busy()), None)
                if job is not None:
                    waiting.remove(job)
                    if placement:
                        job.threads = placement.threads
                    running.append(Workers(job, placement.take(job) if placement else None))
                    continue
            progress.update([workers.job for workers in running] or ([] if received else waiting[:1]))
            time.sleep(POLL_SECONDS)
    return received[0] if received else 0
