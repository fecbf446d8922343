"""How many runs go at once on this machine, and on which cores or GPUs."""

import os

import torch

from headcount.cores import usable_cores
from headcount.errors import UserError
from headcount.job import Job

# A small model leaves a GPU waiting for kernel launches, so several share one.
SMALL_PARAMETERS, SMALL_RUNS_PER_GPU = 20_000_000, 4


def visible_gpus() -> list[str]:
    """As `CUDA_VISIBLE_DEVICES` names them, so that workers stay inside what this process was given."""
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    if listed is None:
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


class Placement:
    def __init__(self, jobs: list[Job]) -> None:
        on_gpus = [job for job in jobs if job.config["trainer"]["accelerator"] == "cuda"]
        self.load = dict.fromkeys(visible_gpus() if on_gpus else [], 0)  # runs on each GPU
        if (wanted := max((job.ranks for job in on_gpus), default=0)) > len(self.load):
            raise UserError(f"trainer.devices={wanted}, but {len(self.load)} GPUs are visible")
        cores, ranks = usable_cores(), max(job.ranks for job in jobs)
        threads = max(job.config["trainer"]["threads"] or 1 for job in jobs)
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        # On a CPU, one thread to a run gives the most tokens a second in all.
        automatic = min(cores // (ranks * threads), int(0.8 * memory / (ranks * max(map(host_bytes, jobs)))))
        if on_gpus:
            small = ranks == 1 and max(job.parameters for job in jobs) < SMALL_PARAMETERS
            automatic = min(automatic, len(self.load) // wanted * (SMALL_RUNS_PER_GPU if small else 1))
        self.at_once = min(len(jobs), jobs[0].config["launcher"]["runs_at_once"] or max(1, automatic))
        self.threads = max(1, cores // (self.at_once * ranks))

    def take(self, job: Job) -> list[str]:
        """The least loaded GPUs; none for a CPU run."""
        wanted = job.ranks if job.config["trainer"]["accelerator"] == "cuda" else 0
        gpus = sorted(self.load, key=self.load.__getitem__)[:wanted]
        for gpu in gpus:
            self.load[gpu] += 1
        return gpus

    def release(self, gpus: list[str]) -> None:
        for gpu in gpus:
            self.load[gpu] -= 1
