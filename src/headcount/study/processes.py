"""The worker processes of one job."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import asdict
from typing import NamedTuple

from headcount.job import Job

# How long the other ranks get to end by themselves once one has ended badly.
GRACE_SECONDS = 10
RANK_VARIABLES = ("RANK", "LOCAL_RANK", "GROUP_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE")


class Outcome(NamedTuple):
    status: str  # done, busy, interrupted, diverged or failed
    cause: str = ""


class Workers:
    def __init__(self, job: Job, gpus: list[str] | None = None) -> None:
        """Start every rank here. With `gpus=None`, start only the rank that torchrun or Slurm made this process."""
        self.job, self.gpus, self.external = job, gpus or [], gpus is None
        self.ended: dict[int, Outcome] = {}  # by process, in the order they ended
        self.deadline = float("inf")
        self.scratch = tempfile.TemporaryDirectory()
        environment = {**os.environ, "OMP_NUM_THREADS": str(job.config["trainer"]["threads"] or job.threads)}
        # Huge pages for the heap make a CPU's update about a tenth faster. glibc reads this only at start-up.
        environment["GLIBC_TUNABLES"] = ":".join(filter(None, ["glibc.malloc.hugetlb=1", os.getenv("GLIBC_TUNABLES")]))
        environments, rendezvous = [environment], "env://"
        if gpus is not None:
            rendezvous = f"file://{self.scratch.name}/rendezvous"
            environment |= {"CUDA_VISIBLE_DEVICES": ",".join(gpus)}
            environment |= {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}
            numbers = ((rank, rank, 0, job.ranks, job.ranks) for rank in range(job.ranks))
            environments = [environment | dict(zip(RANK_VARIABLES, map(str, row), strict=True)) for row in numbers]
        message = json.dumps({"job": asdict(job), "rendezvous": rendezvous, "wait": self.external})
        job.run.path.mkdir(parents=True, exist_ok=True)
        self.processes = [self.start(message, variables) for variables in environments]

    def start(self, message: str, environment: dict[str, str]) -> subprocess.Popen[bytes]:
        with self.job.run.log.open("ab") as log:
            # In its own session, Ctrl-C reaches a worker only through the launcher.
            command = [sys.executable, "-P", "-m", "headcount.training.worker"]
            pipe = subprocess.PIPE
            process = subprocess.Popen(command, 0, None, pipe, pipe, log, env=environment, start_new_session=True)
        assert process.stdin is not None
        with suppress(BrokenPipeError):
            process.stdin.write(message.encode() + b"\n")
        return process

    def send(self, number: int) -> None:
        for process in self.processes:
            process.send_signal(number)

    def poll(self) -> Outcome | None:
        """The job's outcome, once all its processes have ended."""
        for index, process in enumerate(self.processes):
            if index not in self.ended and process.poll() is not None:
                self.ended[index] = outcome = last_words(process)
                if outcome.status != "done":
                    at_once = outcome.status == "busy" or process.returncode < 0
                    self.deadline = min(self.deadline, time.monotonic() + (0 if at_once else GRACE_SECONDS))
        if len(self.ended) < len(self.processes):
            if time.monotonic() >= self.deadline:
                self.send(signal.SIGKILL)
            return None
        self.clean_up()
        # The first to end badly is the cause, and the others only lost their peer.
        outcome = next((outcome for outcome in self.ended.values() if outcome.status != "done"), Outcome("done"))
        if outcome.status not in ("done", "busy") and not self.external:
            with suppress(OSError):
                if not self.job.run.is_busy() and self.job.run.state()["status"] != "done":
                    self.job.run.end(*outcome)
        return outcome

    def clean_up(self) -> None:
        for process in self.processes:
            # Whatever the worker started, such as W&B's service, goes with it.
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            for pipe in (process.stdin, process.stdout):
                assert pipe is not None
                pipe.close()
        self.scratch.cleanup()


def last_words(process: subprocess.Popen[bytes]) -> Outcome:
    assert process.stdout is not None
    os.set_blocking(process.stdout.fileno(), False)
    if said := process.stdout.read():
        return Outcome(**json.loads(said))
    if process.returncode >= 0:
        return Outcome("failed", f"its process ended with code {process.returncode}")
    number = signal.Signals(-process.returncode)
    if number in (signal.SIGTERM, signal.SIGINT, signal.SIGKILL):
        hint = ", as happens when memory runs out" if number == signal.SIGKILL else ""
        return Outcome("interrupted", f"killed by {number.name}{hint}")
    return Outcome("failed", f"crashed with {number.name}")
