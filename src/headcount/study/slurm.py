"""The launcher that gives each run a Slurm job, through submitit, and what each task of such a job does."""

import io
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
from contextlib import redirect_stderr, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from headcount.errors import UserError
from headcount.job import Job, Outcome
from headcount.storage import digest
from headcount.study import local
from headcount.study.progress import Progress
from headcount.study.snapshot import python_path

if TYPE_CHECKING:
    import submitit

# The queue is looked at often at first, and later seldom, to spare the controller.
QUEUE_SECONDS = (1, 30)
SET_HERE = {
    "nodes": "trainer.num_nodes",
    "ntasks_per_node": "trainer.devices",
    "gpus_per_task": "trainer.devices",  # every rank must see all the GPUs of its node
    "job_name": "launcher.slurm.comment",
}


class Entry(NamedTuple):
    """A Slurm job that has not ended."""

    id: str
    state: str


def name_of(job: Job) -> str:
    """One for each run folder, so that a repeated command finds the jobs of the first."""
    return f"headcount-{job.run.path.name}-{digest(job.path)[:4]}"


def log_folder(job: Job) -> Path:
    return job.run.path.parent / "slurm"


def executor_for(job: Job) -> "submitit.SlurmExecutor":
    if find_spec("submitit") is None:
        raise UserError("launcher=slurm needs submitit; run pip install submitit")
    if not shutil.which("srun"):
        raise UserError("launcher=slurm needs Slurm's commands, and there is no srun here; use a login node")
    import submitit

    trainer = job.config["trainer"]
    given = {key: value for key, value in job.config["launcher"]["slurm"].items() if value is not None}
    for key in given.keys() & SET_HERE.keys():
        raise UserError(f"launcher.slurm.{key} cannot be set; use {SET_HERE[key]}")
    if unknown := given.keys() - submitit.SlurmExecutor._valid_parameters():
        raise UserError(f"submitit has no {min(unknown)}; put other sbatch options under additional_parameters")
    for key, kind in (("setup", list), ("srun_args", list), ("additional_parameters", dict), ("cpus_per_task", int)):
        if not isinstance(given.get(key, kind()), kind):
            raise UserError(f"launcher.slurm.{key} must be of type {kind.__name__}")
    parameters: dict[str, Any] = {"wckey": None, "dependency": "singleton", "cpus_per_task": trainer["threads"] or 1}
    if trainer["accelerator"] == "cuda" and "gres" not in given:
        parameters["gpus_per_node"] = trainer["devices"]
    parameters |= given | {
        "job_name": name_of(job),
        "nodes": trainer["num_nodes"],
        "ntasks_per_node": trainer["devices"],
        "stderr_to_stdout": True,
        "setup": [*given.get("setup", []), f"export PYTHONPATH={shlex.quote(python_path())}"],
        "additional_parameters": {"requeue": True, **given.get("additional_parameters", {})},
    }
    # Since Slurm 22.05, srun does not take the number of cores from sbatch.
    options = ["--kill-on-bad-exit=1", f"--cpus-per-task={parameters['cpus_per_task']}"]
    parameters["srun_args"] = [*options, *given.get("srun_args", [])]
    job.threads = trainer["threads"] or parameters["cpus_per_task"]
    # -P keeps a checkout in the current folder from standing in for the snapshot.
    executor = submitit.SlurmExecutor(log_folder(job), python=shlex.join([sys.executable, "-P"]))
    executor.update_parameters(**parameters)
    return executor


def submit(job: Job) -> str:
    import submitit

    executor = executor_for(job)
    settings = {name: value for name, value in os.environ.items() if name.startswith(("SLURM_CONF", "SBATCH_"))}
    try:
        # Inside an allocation, its variables would pass into the new job. submitit prints what it also raises.
        with submitit.helpers.clean_env(), redirect_stderr(io.StringIO()):
            os.environ.update(settings)  # these are the site's and the user's, but submitit removes them too
            return executor.submit(run_task, job).job_id
    except submitit.core.utils.FailedJobError as error:
        reason = " ".join(str(error).split())
        raise UserError(f"Slurm refused {job.title} ({reason}); check the settings under launcher.slurm") from None


def slurm_says(*command: str) -> str:
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise UserError(f"{command[0]} failed: {' '.join(done.stderr.split())}")
    return done.stdout


def read_queue() -> dict[str, Entry]:
    """By name. Unlike sacct, which submitit asks, squeue needs no accounting database."""
    lines = slurm_says("squeue", "--me", "--all", "--noheader", "--format=%i|%T|%r|%j").splitlines()
    rows = (line.split("|", 3) for line in lines)
    return {name: Entry(id_, f"{state.lower()} ({why})".removesuffix(" (None)")) for id_, state, why, name in rows}


def stamp(path: Path) -> int | None:
    with suppress(FileNotFoundError):
        return path.stat().st_mtime_ns
    return None


class Watched(NamedTuple):
    job: Job
    id: str
    status_stamp: int | None  # from before, to tell this attempt's status from an earlier one's
    adopted: bool  # an earlier command submitted it, perhaps for other evaluations

    def outcome(self) -> Outcome | None:
        """Once the Slurm job has ended. None if the run needs another."""
        job, state = self.job, self.job.run.state()
        if stored := job.stored_outcome():
            return stored
        if self.adopted and state["status"] == "done":
            return None
        log = os.path.relpath(log_folder(job) / f"{self.id}_0_log.out")
        if "cause" not in state or stamp(job.run.status) == self.status_stamp:
            return Outcome("failed", f"Slurm job {self.id} was cancelled or could not start; see {log}")
        return Outcome(state["status"], f"{state['cause']}; Slurm job {self.id}")


def launch(jobs: list[Job], progress: Progress) -> int:
    """Returns the signal that ended the waiting, or 0. The jobs themselves stay in the queue."""
    waiting, watched = list(jobs), dict[str, Watched]()
    at_once = jobs[0].config["launcher"]["runs_at_once"] or len(jobs)
    queue, began = read_queue(), time.monotonic()
    with local.stop_requests() as received:
        while (waiting or watched) and not received:
            # Those that are already in the queue count towards the limit.
            waiting.sort(key=lambda job: name_of(job) not in queue)
            while waiting and not received and (len(watched) < at_once or name_of(waiting[0]) in queue):
                job = waiting.pop(0)
                before, entry = stamp(job.run.status), queue.get(name_of(job))
                watched[name_of(job)] = new = Watched(job, entry.id if entry else submit(job), before, bool(entry))
                progress.say(f"{job.title}: {'already in the queue as' if entry else 'submitted as'} job {new.id}")
            shortest, longest = QUEUE_SECONDS
            next_look = time.monotonic() + min(longest, shortest + (time.monotonic() - began) / 30)
            notes = {each.job.path: queue[name].state for name, each in watched.items() if name in queue}
            while time.monotonic() < next_look and not received:
                progress.update([each.job for each in watched.values()], notes)
                time.sleep(local.POLL_SECONDS)
            try:
                queue = read_queue()
            except UserError as error:  # a busy controller is no reason to stop watching
                progress.say(str(error))
                continue
            for name in [name for name in watched if name not in queue]:
                ended = watched.pop(name)
                if outcome := ended.outcome():
                    progress.ended(ended.job, outcome)
                else:
                    waiting.append(ended.job)
    if watched:
        progress.say(f"The jobs stay in the queue. To end them: scancel {' '.join(w.id for w in watched.values())}")
    return received[0] if received else 0


def run_task(job: Job) -> None:
    """One rank, on a compute node. Exiting with an error makes Slurm end the other ranks."""
    import submitit

    submitit.helpers.TorchDistributedEnvironment().export(set_cuda_visible_devices=False, overwrite=True)
    os.environ["GROUP_RANK"] = os.environ["SLURM_NODEID"]
    leads, before = os.environ["RANK"] == "0", headway(job)
    if job.is_settled():  # by a job that was ahead of this one in the queue
        return
    with Progress(1, quiet=not leads) as progress:
        number = local.launch([job], progress, external=True)
    status = progress.outcomes.get(job.path, Outcome("interrupted")).status
    if status == "interrupted" and number:
        if leads:
            requeue(job, number, advanced=headway(job) != before)
    elif status != "done" and (leads or status != "diverged"):
        sys.exit(1)


def headway(job: Job) -> list[int | None]:
    run = job.run
    return [stamp(path) for path in (run.checkpoint, run.weights, *(run.scores(each.key) for each in job.evaluations))]


def requeue(job: Job, number: int, advanced: bool) -> None:
    """At the time limit and in a pre-emption's grace time. Otherwise Slurm requeues the job itself, or cancels it."""
    slurm_id = os.environ["SLURM_JOB_ID"]
    details = slurm_says("scontrol", "show", "job", slurm_id)
    if "JobState=RUNNING" not in details:
        return
    if re.search(r"PreemptTime=\d", details) or (number == signal.SIGUSR2 and advanced):
        slurm_says("scontrol", "requeue", slurm_id)
    elif number == signal.SIGUSR2:
        job.run.set_status("failed", cause="the time limit came before any progress; raise launcher.slurm.time")
