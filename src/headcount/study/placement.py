"""How many runs go at once on this machine, and on which cores or GPUs."""

import os

from headcount.cores import usable_bytes, usable_cores
from headcount.errors import UserError
from headcount.job import Job
from headcount.storage import read_json

# A small model leaves a GPU waiting for kernel launches, so several share one.
SMALL_PARAMETERS, SMALL_RUNS_PER_GPU = 20_000_000, 4
# On a large machine, a lone run would spend more on synchronising further threads than it gains from them.
MOST_THREADS = 16


def under_torchrun() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ


def is_first_rank() -> bool:
    return not under_torchrun() or os.environ["RANK"] == "0"


def visible_gpus() -> list[str]:
    """As `CUDA_VISIBLE_DEVICES` names them, so that workers stay inside what this process was given."""
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    if listed is None:
        import torch

        return [str(index) for index in range(torch.cuda.device_count())]
    names = [name.strip() for name in listed.split(",")]
    # CUDA ignores everything from the first invalid entry on.
    return names[: next((index for index, name in enumerate(names) if not name or name.startswith("-")), len(names))]


def host_bytes(job: Job) -> float:
    """A generous guess at one rank's memory: libraries, weights and optimiser state, and activations."""
    trainer, model = job.config["trainer"], job.config["model"]
    tokens = min(job.config["batch_tokens"], trainer["micro_batch_tokens"])
    widths = (model["layers"] + model["decoder_layers"]) * (20 * model["d_model"] + 2 * model["d_ff"])
    return 2e9 if trainer["accelerator"] == "cuda" else 1e9 + 24 * job.parameters + 4 * tokens * widths


def threads_for(job: Job, runs_at_once: int) -> int:
    """For each rank. A resumed run keeps its count where it can, because another one would round differently."""
    trainer, run = job.config["trainer"], job.run
    cores = max(1, usable_cores() // trainer["devices"])
    earlier = read_json(run.config)["hardware"].get("threads", 0) if run.config.exists() else 0
    resumed = 0 < earlier <= cores and not run.weights.exists()
    return trainer["threads"] or (earlier if resumed else min(MOST_THREADS, max(1, cores // runs_at_once)))


class Placement:
    def __init__(self, jobs: list[Job]) -> None:
        on_gpus = [job for job in jobs if job.config["trainer"]["accelerator"] == "cuda"]
        self.load = dict.fromkeys(visible_gpus() if on_gpus else [], 0)  # runs on each GPU
        if (wanted := max((job.ranks for job in on_gpus), default=0)) > len(self.load):
            raise UserError(f"trainer.devices={wanted}, but {len(self.load)} GPUs are visible")
        self.cores, ranks = usable_cores(), max(job.ranks for job in jobs)
        threads = max(job.config["trainer"]["threads"] or 1 for job in jobs)
        fit_in_memory = int(0.8 * usable_bytes() / (ranks * max(map(host_bytes, jobs))))
        # On a CPU, one thread to a run gives the most tokens a second in all.
        automatic = min(self.cores // (ranks * threads), fit_in_memory)
        if on_gpus:
            small = ranks == 1 and max(job.parameters for job in jobs) < SMALL_PARAMETERS
            automatic = min(automatic, len(self.load) // wanted * (SMALL_RUNS_PER_GPU if small else 1))
        self.asked_for = jobs[0].config["launcher"]["runs_at_once"]
        self.at_once = min(len(jobs), self.asked_for or max(1, automatic))
        self.busy_cores: dict[str, int] = {}  # by run

    def has_room(self, job: Job) -> bool:
        if len(self.busy_cores) >= self.at_once:
            return False
        cores = sum(self.busy_cores.values()) + job.ranks * threads_for(job, self.at_once)
        return bool(self.asked_for) or not self.busy_cores or cores <= self.cores

    def take(self, job: Job) -> list[str]:
        """Sets the job's threads, and gives it the least loaded GPUs; none for a CPU run."""
        job.threads = threads_for(job, self.at_once)
        self.busy_cores[job.path] = job.ranks * job.threads
        wanted = job.ranks if job.config["trainer"]["accelerator"] == "cuda" else 0
        gpus = sorted(self.load, key=self.load.__getitem__)[:wanted]
        for gpu in gpus:
            self.load[gpu] += 1
        return gpus

    def release(self, job: Job, gpus: list[str]) -> None:
        del self.busy_cores[job.path]
        for gpu in gpus:
            self.load[gpu] -= 1
