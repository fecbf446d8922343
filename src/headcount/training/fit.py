"""Train a run from its first step or its checkpoint, and save its final weights."""

from typing import Any

import lightning as L
import safetensors.torch
import torch
from lightning.pytorch.callbacks import Checkpoint, ModelSummary, ProgressBar
from lightning.pytorch.loggers import Logger
from lightning.pytorch.plugins.environments import LightningEnvironment, TorchElasticEnvironment
from lightning.pytorch.strategies import DDPStrategy

from headcount.assembly import build_model
from headcount.data.corpus import Corpus
from headcount.runs import RunFolder
from headcount.storage import FORMAT, write_bytes
from headcount.training.averaging import Averaging
from headcount.training.callbacks import user_callbacks
from headcount.training.checkpoints import AtomicCheckpointIO, Resumable
from headcount.training.datamodule import TranslationData
from headcount.training.diagnostics import diagnostic_callbacks
from headcount.training.history import History
from headcount.training.module import TranslationModule
from headcount.training.profile import Profile


def fit(run: RunFolder, config: dict[str, Any], corpus: Corpus, logger: Logger) -> None:
    settings = config["trainer"]
    steps, several = settings["max_steps"], settings["devices"] * settings["num_nodes"] > 1
    torch.manual_seed(config["seed"])
    torch.backends.cuda.enable_cudnn_sdp(False)  # it would stop to make a plan for each new shape
    model = build_model(config, corpus.tokenizer.vocab_size)
    history = History(run)
    callbacks = [history, Resumable(run, history, settings["checkpoint_seconds"]), ValidationSchedule(settings)]
    callbacks += [*diagnostic_callbacks(config, corpus), *user_callbacks(config["callbacks"])]
    if config["averaging"]["checkpoints"] > 1:
        callbacks.append(Averaging(steps, **config["averaging"]))
    if settings["profile"]:
        callbacks.append(Profile(run))

    def has(kind: type) -> bool:
        return any(isinstance(callback, kind) for callback in callbacks)

    trainer = L.Trainer(
        accelerator=settings["accelerator"],
        devices=settings["devices"],
        num_nodes=settings["num_nodes"],
        precision=settings["precision"],
        strategy=DDPStrategy(broadcast_buffers=False) if several else "auto",
        # Ranks are always started from outside, in torchrun's manner, also under Slurm.
        plugins=[AtomicCheckpointIO(), TorchElasticEnvironment() if several else LightningEnvironment()],
        use_distributed_sampler=False,
        max_steps=steps,
        val_check_interval=steps,
        num_sanity_val_steps=0,
        log_every_n_steps=min(50, steps),
        logger=logger,
        callbacks=callbacks,
        default_root_dir=run.path,
        enable_checkpointing=has(Checkpoint),
        enable_progress_bar=has(ProgressBar),
        enable_model_summary=has(ModelSummary),
    )
    checkpoint = run.checkpoint if run.checkpoint.exists() else None
    trainer.fit(TranslationModule(model, config), TranslationData(corpus, config), ckpt_path=checkpoint)
    if trainer.is_global_zero:
        weights = {name: tensor.cpu().contiguous() for name, tensor in model.state_dict().items()}
        write_bytes(run.weights, safetensors.torch.save(weights, {"format": str(FORMAT)}))
    trainer.strategy.barrier()


class ValidationSchedule(L.Callback):
    """Validates at even intervals and at the very end, which a fixed interval would miss."""

    def __init__(self, settings: dict[str, Any]) -> None:
        self.steps, self.validations = settings["max_steps"], settings["validations"]

    def on_train_batch_end(self, trainer: L.Trainer, *_: Any) -> None:
        step = trainer.global_step
        due = step * self.validations // self.steps > (step - 1) * self.validations // self.steps
        trainer.val_check_batch = 1 if due else self.steps + 1
