"""Extra measurements that `diagnostics=[...]` adds to the history.

They are taken at the end of each validation, while the training clock stands still, and they change nothing.
"""

import re
import resource
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import lightning as L
import torch
import torch.distributed as dist
from torch import Tensor

from headcount.data.batching import Batch, micro_batches
from headcount.data.corpus import Corpus, EvalSet
from headcount.evaluation import BATCH_TOKENS, reference_losses, scoring_batches
from headcount.observation import Seen, attention_layers, entropy, evenly_spaced, probing, sample
from headcount.training.module import TranslationModule

SAMPLE_PAIRS = 500


def over_ranks(values: Tensor, operation: Any = dist.ReduceOp.SUM) -> Tensor:
    if dist.is_initialized():
        dist.all_reduce(values, operation)
    return values


def zeros(module: TranslationModule, *shape: int) -> Tensor:
    return torch.zeros(shape, dtype=torch.float64, device=module.device)


class Diagnostic(L.Callback):
    def __init__(self, corpus: Corpus) -> None:
        self.corpus = corpus

    def measure(self, module: TranslationModule) -> dict[str, Tensor]:
        """Every rank calls it, with dropout off."""
        raise NotImplementedError

    def on_validation_epoch_end(self, trainer: L.Trainer, module: Any) -> None:
        # A compiled layer would not notice a new hook.
        with trainer.precision_plugin.forward_context(), torch.compiler.set_stance("force_eager"):
            module.row.update({f"diagnostics/{key}": value for key, value in self.measure(module).items()})

    def share_of(self, pairs: EvalSet, module: TranslationModule) -> Iterator[Batch]:
        batches = scoring_batches(pairs, self.corpus.tokenizer, module.global_rank, module.trainer.world_size)
        return (batch.to(module.device) for batch in batches)


class AttentionSharpness(Diagnostic):
    """The variance of a query's logits over its keys, and the entropy of its weights. Section 3.2.1 is about these."""

    def measure(self, module: TranslationModule) -> dict[str, Tensor]:
        model, pairs = module.model, sample(self.corpus.val, SAMPLE_PAIRS)
        sites = list(dict.fromkeys(layer.site for layer in attention_layers(model)))
        totals = zeros(module, len(sites), 3)

        def visit(seen: Seen, _: Tensor) -> None:
            visible_B1LS = seen.context.visible_BLS[:, None]
            keys_B1L1, logits_BHLS = visible_B1LS.sum(-1, keepdim=True), seen.logits() * visible_B1LS
            centred_BHLS = (logits_BHLS - logits_BHLS.sum(-1, keepdim=True) / keys_B1L1) * visible_B1LS
            variance_BHL = centred_BHLS.square().sum(-1) / (keys_B1L1[..., 0] - 1)
            # A query with one key has no choice to make.
            counted_BHL = (seen.context.queries.real_BL[:, None] & (keys_B1L1[..., 0] > 1)).expand_as(variance_BHL)
            measures = variance_BHL, entropy(seen.weights()), torch.ones_like(variance_BHL)
            totals[sites.index(seen.layer.site)] += torch.stack(measures, -1)[counted_BHL].double().sum(0)

        with probing(model, visit):
            for source, target, _ in self.share_of(pairs, module):
                model.states(source, target)
        over_ranks(totals)
        return {
            f"{name}/{site}": total[column] / total[2]
            for column, name in enumerate(("logit_variance", "attention_entropy"))
            for site, total in zip(sites, totals, strict=True)
        }


class GradientNorms(Diagnostic):
    """Of the update just made, after any clipping. The ranks have already summed their gradients."""

    def on_train_start(self, trainer: L.Trainer, module: Any) -> None:
        self.weights = list(module.parameters())

    def on_train_batch_start(self, *_: Any) -> None:
        self.gradients: list[Tensor | None] = []

    def on_train_batch_end(self, *_: Any) -> None:
        # Lightning lets go of them before it validates.
        self.gradients = [weight.grad for weight in self.weights]

    def measure(self, module: TranslationModule) -> dict[str, Tensor]:
        gradients, model = dict(zip(self.weights, self.gradients, strict=True)), module.model

        def norm(weights: Iterable[torch.nn.Parameter]) -> Tensor:
            return torch.nn.utils.get_total_norm([found for each in weights if (found := gradients[each]) is not None])

        parts: dict[str, torch.nn.Module] = {"total": model, "embeddings": model.embeddings}
        for name, stack in (("encoder", model.encoder), ("decoder", model.decoder)):
            parts |= {f"{name}_{number}": layer for number, layer in enumerate(stack.layers, 1)}
        return {f"gradient_norm/{name}": norm(part.parameters()) for name, part in parts.items()}


class CleanLoss(Diagnostic):
    """Training pairs without dropout: the loss to set beside `train/loss`, and the perplexity beside validation's."""

    def measure(self, module: TranslationModule) -> dict[str, Tensor]:
        train, totals = self.corpus.train, zeros(module, 3)
        pairs, share = evenly_spaced(len(train), SAMPLE_PAIRS), (module.global_rank, module.trainer.world_size)
        for batch in micro_batches(train.source, train.target, pairs, BATCH_TOKENS, *share):
            batch = batch.to(module.device)
            sums = module.loss(batch), reference_losses(module.model, batch).sum(), batch.target.real_BL.sum()
            totals += torch.stack([each.double() for each in sums])
        smoothed, unsmoothed, tokens = over_ranks(totals)
        return {"clean_loss": smoothed / tokens, "clean_perplexity": torch.exp(unsmoothed / tokens)}


def peak_bytes(device: torch.device) -> int:
    """A GPU's tensors, or on a CPU the whole process."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    if sys.platform == "linux":  # getrusage would count the peak of the process that started this one
        return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


class PeakMemory(Diagnostic):
    """The highest so far on any rank, also before a resume."""

    mebibytes = 0.0

    def measure(self, module: TranslationModule) -> dict[str, Tensor]:
        mine = zeros(module) + max(self.mebibytes, peak_bytes(module.device) / 2**20)
        self.mebibytes = over_ranks(mine, dist.ReduceOp.MAX).item()
        return {"peak_memory_mib": mine}

    def state_dict(self) -> dict[str, Any]:
        return {"mebibytes": self.mebibytes}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.mebibytes = state["mebibytes"]


class LongAccuracy(Diagnostic):
    """Given the right prefix, on sentences longer than any trained on. With no token wrong, greedy search is exact."""

    def measure(self, module: TranslationModule) -> dict[str, Tensor]:
        assert self.corpus.long is not None
        mistakes_N, tokens = zeros(module, len(self.corpus.long)), zeros(module)
        for source, target, labels_BL in self.share_of(self.corpus.long, module):
            wrong_T = (module.model(source, target).argmax(-1) != labels_BL)[target.real_BL]
            mistakes_N.index_add_(0, target.sentences_BL[target.real_BL], wrong_T.double())
            tokens += len(wrong_T)
        over_ranks(mistakes_N)
        return {
            "long_accuracy/tokens": 1 - mistakes_N.sum() / over_ranks(tokens),
            "long_accuracy/sentences": (mistakes_N == 0).double().mean(),
        }


DIAGNOSTICS = {
    "attention": AttentionSharpness,
    "gradients": GradientNorms,
    "clean_loss": CleanLoss,
    "memory": PeakMemory,
    "length": LongAccuracy,
}


def diagnostic_callbacks(config: dict[str, Any], corpus: Corpus) -> list[L.Callback]:
    return [DIAGNOSTICS[name](corpus) for name in config["diagnostics"]]
