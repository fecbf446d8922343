"""One rank's part in a job: train if needed, evaluate what is missing, and write the result."""

import logging
import os
import platform
import shutil
import signal
import time
from contextlib import suppress
from importlib.metadata import version
from typing import Any

import torch
import torch.distributed as dist
from lightning.pytorch.loggers import WandbLogger
from lightning.pytorch.loggers.logger import DummyLogger

from headcount.config.variants import make_importable
from headcount.cores import usable_cores
from headcount.data.corpus import Corpus
from headcount.evaluation import evaluate
from headcount.hardware import device_name, keep_freed_memory
from headcount.job import Job
from headcount.storage import digest, read_json, write_bytes, write_json
from headcount.tracking import start_run
from headcount.training.checkpoints import STOP_SIGNALS
from headcount.training.fit import fit
from headcount.training.history import log_rows
from headcount.translator import load

LIBRARIES = ("headcount", "torch", "lightning", "hydra-core", "sentencepiece", "sacrebleu", "numpy")
SAMPLES = 20


def work(job: Job, rank: int, rendezvous: str) -> None:
    """Rank 0 holds the run's lock, and it alone writes."""
    logging.getLogger("lightning.pytorch").setLevel(logging.WARNING)
    keep_freed_memory()
    run, settings, corpus = job.run, job.config["trainer"], Corpus.open(job.corpus)
    device = torch.device(
        settings["accelerator"], int(os.environ.get("LOCAL_RANK", 0)) if settings["accelerator"] == "cuda" else None
    )
    if device.type == "cuda":
        torch.cuda.set_device(device)
    if rank == 0:
        set_up_folder(job, corpus)
    agreed: list[Any] = (
        [read_json(run.config), not run.weights.exists(), job.missing_evaluations()] if rank == 0 else [None] * 3
    )
    if job.ranks > 1:
        dist.init_process_group(
            "nccl" if device.type == "cuda" else "gloo", rendezvous, rank=rank, world_size=job.ranks
        )
        dist.broadcast_object_list(agreed)
    record, must_train, requests = agreed
    make_importable(run.code.resolve())
    torch.set_num_threads(threads_for(job, record))

    logger = wandb_logger(job, record) if rank == 0 else DummyLogger()
    exit_code = 1
    try:
        if must_train:
            fit(run, job.config, corpus, logger)
        elif rank == 0 and "WANDB_SWEEP_ID" in os.environ:
            # Each trial of a sweep is a new W&B run, even one that is already trained.
            log_rows(logger, run.read_history(), settings["max_steps"])
        for number in STOP_SIGNALS:  # from here on, stopping at once loses nothing but a decoding pass
            signal.signal(number, signal.SIG_DFL)
        if rank == 0:
            if must_train:
                write_json(run.config, {**record, "hardware": hardware_of(job, device), "versions": versions()})
            run.checkpoint.unlink(missing_ok=True)
            run.set_status("running", phase="decoding")
        translator = load(run.path, trust=True, device=device)
        for request in requests:
            holder = Corpus.open(request.corpus)
            translator.search = request.search
            pairs = {"val": holder.val, **holder.tests}[request.set]
            evaluation = evaluate(translator, pairs, holder.bleu_tokenize, rank, job.ranks)
            if rank == 0:
                evaluation.save(run.evaluation(request.key))
        if rank == 0:
            result = summarise(job)
            write_json(run.result, result)
            run.status.unlink()
            with suppress(Exception):
                log_result(logger, job, result)
        exit_code = 0
    finally:
        with suppress(Exception):
            logger.experiment.finish(exit_code)
    if job.ranks > 1:
        dist.barrier()
        dist.destroy_process_group()


def set_up_folder(job: Job, corpus: Corpus) -> None:
    run = job.run
    for leftover in run.path.glob(".*.partial"):
        leftover.unlink()
    if job.retrain and job.is_stale():
        shelf = run.path.parent / "replaced" / f"{run.path.name}-{read_json(run.config)['wandb_id']}"
        shelf.mkdir(parents=True, exist_ok=True)
        shutil.copy(run.log, shelf)
        # The config goes last: until then the folder still counts as stale.
        for entry in sorted(set(run.path.glob("[!.]*")) - {run.log}, key=lambda entry: entry == run.config):
            entry.rename(shelf / entry.name)
    if not (run.weights.exists() or run.checkpoint.exists()):
        before = read_json(run.config) if run.config.exists() else {}
        same_code = before.get("code") == job.code
        record = {
            "config": job.config,
            "data": corpus.summary,
            "code": job.code,
            "wandb_id": before["wandb_id"] if same_code else digest([job.path, time.time()]),
            "threads": threads_for(job, before if same_code else {}),
            "hardware": {},
            "versions": {},
        }
        write_bytes(run.tokenizer, corpus.tokenizer_file.read_bytes())
        for name, source in job.outside_code.items():
            write_bytes(run.code / name, source.encode())
        write_json(run.config, record)
    run.set_status("running", phase="starting")


def threads_for(job: Job, record: dict[str, Any]) -> int:
    """A resumed run keeps its thread count where it can, because another one would round differently."""
    if job.config["trainer"]["threads"]:
        return job.config["trainer"]["threads"]
    earlier = record.get("threads", 0)
    return earlier if 0 < earlier * job.config["trainer"]["devices"] <= usable_cores() else job.threads


def hardware_of(job: Job, device: torch.device) -> dict[str, Any]:
    precision = job.config["trainer"]["precision"]
    return {
        "device": device_name(device),
        "devices": job.ranks,
        "threads": torch.get_num_threads(),
        "precision": precision,
    }


def versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {name: version(name) for name in LIBRARIES}


def wandb_logger(job: Job, record: dict[str, Any]) -> WandbLogger:
    labels = {"id": record["wandb_id"], "name": job.title, "group": job.study, "job_type": job.arm[:64]}
    config = {**job.config, "study": job.study, "arm": job.arm, "run": job.run.path.name}
    experiment = start_run(job.config["wandb"], job.run.path, config=config, **labels)
    experiment.define_metric("*", step_metric="trainer/global_step")
    return WandbLogger(experiment=experiment, save_dir=job.run.path)


def summarise(job: Job) -> dict[str, Any]:
    run = job.run
    last, record = run.read_history()[-1], read_json(run.config)
    val, test = (read_json(run.scores(request.key)) for request in job.evaluations[:2])
    return {
        "status": "done",
        "parameters": job.parameters,
        "flops_per_token": job.flops_per_token,
        "steps": last["step"],
        "train_tokens": last["tokens"],
        "train_seconds": last["seconds"],
        "hardware": record["hardware"],
        "versions": record["versions"],
        "val": val,
        "test": test,
    }


def log_result(logger: Any, job: Job, result: dict[str, Any]) -> None:
    scores = {
        f"{name}/{metric}": result[name][metric]
        for name in ("val", "test")
        for metric in ("bleu", "chrf", "perplexity")
    }
    logger.log_metrics(scores | {"parameters": result["parameters"]}, result["steps"])
    folder, columns = job.run.evaluation(job.evaluations[0].key), ["sources", "hypotheses", "references"]
    texts = [(folder / f"{name}.txt").read_bytes().decode().split("\n")[:-1][:SAMPLES] for name in columns]
    logger.log_table("samples", columns, [list(row) for row in zip(*texts, strict=True)], step=result["steps"])
