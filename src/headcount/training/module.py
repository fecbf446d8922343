"""The Transformer as a LightningModule."""

from contextlib import nullcontext
from typing import Any, cast

import lightning as L
import numpy as np
import torch
import torch.distributed as dist
from lightning.pytorch.core.optimizer import LightningOptimizer
from torch import Tensor

from headcount.config.variants import factory
from headcount.data.batching import Batch
from headcount.evaluation import reference_losses
from headcount.metrics import Perplexity
from headcount.model.loss import smoothed_loss
from headcount.model.transformer import Transformer
from headcount.training.datamodule import Update
from headcount.training.graphs import ReplayedBackward, can_replay


class TranslationModule(L.LightningModule):
    """Optimises by hand, since Lightning weighs micro-batches equally and here every token weighs the same."""

    def __init__(self, model: Transformer, config: dict[str, Any]) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.model, self.config = model, config
        self.schedule = factory(config["schedule"])(config["trainer"]["max_steps"])
        # Only the loss goes through the compiled copy. It would not notice the hooks that diagnostics add.
        self.states = torch.compile(model.states, dynamic=True) if config["trainer"]["compile"] else model.states
        self.perplexity = Perplexity()
        self.row: dict[str, Tensor | float] = {}  # the latest update's history row; callbacks may add to it

    def configure_optimizers(self) -> torch.optim.Optimizer:
        optimizer = factory(self.config["optimizer"])(self.model)
        for group in optimizer.param_groups:
            group["initial_lr"] = group["lr"]
        return optimizer

    def loss(self, batch: Batch) -> Tensor:
        model, target = self.model, batch.target
        states_BLD = self.states(batch.source, target)
        smoothing = self.config["label_smoothing"]
        return smoothed_loss(
            states_BLD, model.embeddings.output, batch.labels_BL, target.real_BL, smoothing, model.compute_dtype
        )

    forward = loss

    def on_train_start(self) -> None:
        self.replayed = ReplayedBackward(self) if can_replay(self.config, self.model) else None

    def training_step(self, update: Update) -> Tensor:
        step = self.global_step + 1
        optimizer = cast(LightningOptimizer, self.optimizers())
        optimizer.zero_grad()
        total = self.model.embeddings.output.new_zeros(())
        with getattr(self.trainer.strategy, "block_backward_sync", nullcontext)():
            for index, batch in enumerate(update.batches):
                self.seed_dropout(step, index)
                total += (self.replayed or self.backward_pass)(batch, update.tokens)
        with torch.autocast(self.device.type, enabled=False):
            if self.trainer.world_size > 1:
                self.sum_over_ranks(total)
            if clip := self.config["trainer"]["gradient_clip"]:
                torch.nn.utils.clip_grad_norm_(self.model.parameters(), clip)
            for group in optimizer.param_groups:
                group["lr"] = group["initial_lr"] * self.schedule(step)
            self.row = {"lr": optimizer.param_groups[0]["lr"], "train/loss": total}
            optimizer.step()
        return total

    def backward_pass(self, batch: Batch, tokens: int) -> Tensor:
        loss = self.loss(batch) / tokens
        with torch.autocast(self.device.type, enabled=False):
            self.manual_backward(loss)
        return loss.detach()

    def seed_dropout(self, step: int, micro_batch: int) -> None:
        """No generator state outlives a micro-batch, so a resumed run draws what an unbroken one would."""
        entropy = np.random.SeedSequence([self.config["seed"], step, self.global_rank, micro_batch])
        seed = int(entropy.generate_state(1, np.uint64)[0])
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            torch.cuda.manual_seed(seed)

    def sum_over_ranks(self, loss: Tensor) -> None:
        """One all-reduce in a fixed order. DDP regroups its buckets after a restart, which changes the rounding."""
        tensors = [loss]
        for parameter in self.model.parameters():
            if parameter.requires_grad:
                parameter.grad = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
                tensors.append(parameter.grad)
        flat = torch.cat([tensor.flatten() for tensor in tensors])
        dist.all_reduce(flat)
        sums = flat.split([tensor.numel() for tensor in tensors])
        torch._foreach_copy_(tensors, [part.view_as(tensor) for part, tensor in zip(sums, tensors, strict=True)])

    def validation_step(self, update: Update) -> None:
        self.perplexity.reset()
        for batch in update.batches:
            self.perplexity.update(reference_losses(self.model, batch), batch.target.real_BL)
        self.row["val/perplexity"] = self.perplexity.compute()
        # For callbacks that watch it. The history callback sends it to the logger.
        self.log("val/perplexity", self.row["val/perplexity"], logger=False, batch_size=1)
