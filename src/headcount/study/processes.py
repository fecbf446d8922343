"""The worker processes of one job. See `training/worker.py` for the other end."""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from dataclasses import asdict
from typing import BinaryIO

from headcount.job import Job, Outcome
from headcount.study.folders import set_up_folder
from headcount.study.snapshot import python_path

# How long the other ranks get to end by themselves once one has ended badly.
GRACE_SECONDS = 10
RANK_VARIABLES = ("RANK", "LOCAL_RANK", "GROUP_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE")


def environment_for(job: Job, scratch: str) -> dict[str, str]:
    # Huge pages for the heap make a CPU's update about a tenth faster. glibc reads this only at start-up.
    tunables = ":".join(filter(None, ["glibc.malloc.hugetlb=1", os.getenv("GLIBC_TUNABLES")]))
    return {
        **os.environ,
        "TMPDIR": scratch,  # a worker exits without its libraries' clean-up
        "PYTHONPATH": python_path(),
        "OMP_NUM_THREADS": str(job.threads),
        "GLIBC_TUNABLES": tunables,
    }


class Worker:
    def __init__(self, job: Job, rendezvous: str, environment: dict[str, str], lock: BinaryIO | None) -> None:
        self.outcome: Outcome | None = None
        self.socket, theirs = socket.socketpair()
        with theirs, job.run.log.open("ab") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-u", "-m", "headcount.training.worker", str(theirs.fileno())],
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                # With the lock, a worker that outlives its launcher still keeps other launches out.
                pass_fds=[theirs.fileno(), *([lock.fileno()] if lock else [])],
                # Ctrl-C reaches a worker only through the launcher.
                start_new_session=True,
            )
        with suppress(ConnectionError):
            self.socket.sendall(json.dumps([asdict(job), rendezvous]).encode() + b"\n")
        self.socket.setblocking(False)

    def listen(self) -> Outcome | None:
        code = self.process.poll()
        with suppress(BlockingIOError, ConnectionError):
            if said := self.socket.recv(2**16):
                self.outcome = Outcome(*json.loads(said))
        if self.outcome is None and code is not None:
            self.outcome = silent_death(code)
        return self.outcome

    def close(self) -> None:
        self.socket.close()
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)  # whatever the worker started goes with it
        self.process.wait()


def silent_death(code: int) -> Outcome:
    if code >= 0:
        return Outcome("failed", f"its process ended with code {code}")
    if -code == signal.SIGKILL:
        return Outcome("interrupted", "killed by SIGKILL, by hand or for lack of memory")
    if -code in (signal.SIGTERM, signal.SIGINT, signal.SIGUSR2):
        return Outcome("interrupted", "stopped by a signal while starting")
    return Outcome("failed", f"crashed: {signal.strsignal(-code)}")


class Workers:
    """Starts every rank. With `gpus=None` it starts only the rank that torchrun or Slurm made this process.

    `lock` is the run's, and is closed with the workers. Ranks above 0 that were started from outside have none.
    """

    def __init__(self, job: Job, lock: BinaryIO | None, gpus: list[str] | None) -> None:
        self.job, self.gpus = job, gpus or []
        self.outcome: Outcome | None = None  # known a little before the processes end, as W&B finishes afterwards
        self.deadline = float("inf")
        self.workers: list[Worker] = []
        self.resources = ExitStack()
        try:
            if lock:
                self.resources.enter_context(lock)
                set_up_folder(job)
            scratch = self.resources.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
            rendezvous, ranks = ("env://", [{}]) if gpus is None else self.local_ranks(gpus, scratch)
            for variables in ranks:
                self.workers.append(Worker(job, rendezvous, environment_for(job, scratch) | variables, lock))
                self.resources.callback(self.workers[-1].close)
        except BaseException:
            self.resources.close()
            raise

    def local_ranks(self, gpus: list[str], scratch: str) -> tuple[str, list[dict[str, str]]]:
        ranks, loopback = self.job.ranks, "lo" if sys.platform == "linux" else "lo0"
        shared = {"CUDA_VISIBLE_DEVICES": ",".join(gpus), "GLOO_SOCKET_IFNAME": loopback}
        rows = (map(str, (rank, rank, 0, ranks, ranks)) for rank in range(ranks))
        return f"file://{scratch}/rendezvous", [shared | dict(zip(RANK_VARIABLES, row, strict=True)) for row in rows]

    def send(self, number: int) -> None:
        for worker in self.workers:
            worker.process.send_signal(number)

    def poll(self) -> bool:
        """Whether every process has ended."""
        heard = [worker for worker in self.workers if worker.outcome is None and worker.listen()]
        # The first to end badly is the cause, and the others only lost their peer. One that speaks is still alive.
        for worker in sorted(heard, key=lambda worker: worker.process.returncode is None):
            assert worker.outcome is not None
            if self.outcome is None and worker.outcome.status != "done":
                self.outcome, self.deadline = worker.outcome, time.monotonic() + GRACE_SECONDS
            self.record()
            worker.socket.close()
        silent = [worker for worker in self.workers if worker.outcome is None]
        if not silent:
            self.outcome = self.outcome or Outcome("done")
        elif time.monotonic() >= self.deadline:
            for worker in silent:
                worker.process.kill()
        if silent or any(worker.process.poll() is None for worker in self.workers):
            return False
        self.resources.close()
        return True

    def record(self) -> None:
        if self.outcome is not None:
            with suppress(OSError):  # on a full disk, the launcher's own output still gives the cause
                self.job.run.end(*self.outcome)
