"""What a signal does to a worker outside training, where stopping at once loses little. See also `Resumable`."""

import signal
from typing import Any

from headcount.training.outcomes import Interrupted

# Slurm sends SIGUSR2 ahead of a job's time limit.
STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGUSR2)
# Holds an entry from when a signal comes until it has been acted on.
requests: list[bool] = []


def allow(phase: str) -> None:
    """From now on a signal raises, and so does one that came too late for training to notice."""

    def interrupt(*_: Any) -> None:
        ignore()
        requests.append(True)  # for training to find, should a library swallow the exception
        raise Interrupted(f"stopped by a signal while {phase}")

    for number in STOP_SIGNALS:
        signal.signal(number, interrupt)
    if requests:
        interrupt()


def ignore() -> None:
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
