"""One rank's part in a job: train if needed, evaluate what is missing, and write the result."""

import logging
import os
import platform
import warnings
from importlib.metadata import version
from typing import Any

import torch
import torch.distributed as dist

from headcount.config.variants import make_importable
from headcount.data.corpus import Corpus
from headcount.errors import UserError
from headcount.evaluation import evaluate
from headcount.hardware import device_name, keep_freed_memory
from headcount.identity import code_fingerprint
from headcount.job import Job, Request, is_sweep_trial
from headcount.storage import read_json, write_json
from headcount.tracking import Tracker, log_rows
from headcount.training import stopping
from headcount.translator import load

LIBRARIES = ("headcount", "torch", "lightning", "hydra-core", "sentencepiece", "sacrebleu", "numpy")
SAMPLES = 20
# Lightning's advice on choices that are made here, on purpose, and that a user cannot change.
UNHELPFUL = (
    "The `srun` command",
    "GPU available but not used",
    "`broadcast_buffers`",
    ".*sync_dist=True",
    ".*LeafSpec",
)


def work(job: Job, rank: int, rendezvous: str, tracker: Tracker) -> None:
    """The launcher holds the run's lock and has set up its folder. Only rank 0 writes to it."""
    keep_freed_memory()
    torch.set_num_threads(job.threads)
    run, device = job.run, torch.device(job.config["trainer"]["accelerator"])
    if device.type == "cuda":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    record, must_train, requests = agree(job, rank, rendezvous, device)
    make_importable(run.code)
    stopping.allow("starting")
    if rank == 0:
        start_tracking(tracker, job, record["wandb_id"])
    if must_train:
        if record["code"] == job.code != code_fingerprint(job.config):
            raise UserError("the code changed after the command started; repeat the command")
        if rank == 0:
            write_json(run.config, {**record, "hardware": hardware_of(job, device), "versions": versions()})
        train(job, tracker)
    stopping.allow("decoding")
    if rank == 0:
        run.checkpoint.unlink(missing_ok=True)
        run.set_status("running", phase="decoding")
    decode(job, requests, rank, device)
    if rank == 0:
        result = summarise(job)
        write_json(run.result, result)
        if tracker.enabled:
            log_result(tracker, job, result)
        run.status.unlink()
    if job.ranks > 1:
        dist.barrier()


def agree(job: Job, rank: int, rendezvous: str, device: torch.device) -> tuple[dict[str, Any], bool, list[Request]]:
    """The run's record and what is left to do, as rank 0 sees them."""
    run = job.run
    view: list[Any] = [None] * 4
    if rank == 0:
        view = [run.path.name, read_json(run.config), not run.weights.exists(), job.missing_evaluations()]
    if job.ranks > 1:
        backend = "nccl" if device.type == "cuda" else "gloo"
        dist.init_process_group(backend, rendezvous, rank=rank, world_size=job.ranks)
        dist.broadcast_object_list(view)
    name, record, must_train, requests = view
    if name != run.path.name:
        raise UserError("the nodes differ in settings or data; give each the same command, with trainer.precision set")
    return record, must_train, requests


def train(job: Job, tracker: Tracker) -> None:
    # A job that only decodes does without Lightning, which is slow to import.
    from lightning.pytorch.loggers import WandbLogger
    from lightning.pytorch.loggers.logger import DummyLogger

    from headcount.training.fit import fit

    for name in ("lightning", "lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    for message in UNHELPFUL:
        warnings.filterwarnings("ignore", message)
    experiment: Any = tracker
    logger = WandbLogger(experiment=experiment, save_dir=job.path) if tracker.enabled else DummyLogger()
    fit(job.run, job.config, Corpus.open(job.corpus), logger)


def decode(job: Job, requests: list[Request], rank: int, device: torch.device) -> None:
    translator = load(job.path, trust=True, device=device)
    for request in requests:
        corpus = Corpus.open(request.corpus)
        translator.search = request.search
        pairs = {"val": corpus.val, **corpus.tests}[request.set]
        evaluation = evaluate(translator, pairs, corpus.bleu_tokenize, rank, job.ranks)
        if rank == 0:
            evaluation.save(job.run.evaluation(request.key))


def hardware_of(job: Job, device: torch.device) -> dict[str, Any]:
    precision = job.config["trainer"]["precision"]
    return {"device": device_name(device), "devices": job.ranks, "threads": job.threads, "precision": precision}


def versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {name: version(name) for name in LIBRARIES}


def summarise(job: Job) -> dict[str, Any]:
    run = job.run
    history, record = run.read_history(), read_json(run.config)
    if not history:
        raise UserError(f"{run.history} is missing or empty; delete the run's folder to train it again")
    val, test = (read_json(run.scores(request.key)) for request in job.evaluations[:2])
    return {
        "status": "done",
        "parameters": job.parameters,
        "flops_per_token": job.flops_per_token,
        "steps": history[-1]["step"],
        "train_tokens": history[-1]["tokens"],
        "train_seconds": history[-1]["seconds"],
        "hardware": record["hardware"],
        "versions": record["versions"],
        "val": val,
        "test": test,
    }


def start_tracking(tracker: Tracker, job: Job, wandb_id: str) -> None:
    labels = {"id": wandb_id, "name": job.title, "group": job.study, "job_type": job.arm[:64]}
    config = {**job.config, "study": job.study, "arm": job.arm, "run": job.run.path.name}
    tracker.start(job.config["wandb"], job.run.path, config=config, **labels)
    if is_sweep_trial():  # each trial is a new W&B run, even if an earlier one did its training
        log_rows(tracker, job.run.read_history(), job.config["trainer"]["max_steps"])


def log_result(tracker: Tracker, job: Job, result: dict[str, Any]) -> None:
    import wandb

    metrics = ("bleu", "chrf", "perplexity")
    scores = {f"{name}/{metric}": result[name][metric] for name in ("val", "test") for metric in metrics}
    folder, columns = job.run.evaluation(job.evaluations[0].key), ["sources", "hypotheses", "references"]
    texts = [(folder / f"{name}.txt").read_bytes().decode().split("\n")[:-1][:SAMPLES] for name in columns]
    samples = wandb.Table([*columns], [list(row) for row in zip(*texts, strict=True)])
    tracker.log_metrics(scores | {"parameters": result["parameters"]}, result["steps"])
    tracker.log_metrics({"samples": samples}, result["steps"])
