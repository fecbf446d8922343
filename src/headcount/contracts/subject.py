"""The model under test, and the passes that the contracts compare."""

from copy import deepcopy
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from headcount.assembly import build_model
from headcount.contracts.samples import VOCABULARY
from headcount.data.batching import Batch
from headcount.model.loss import smoothed_loss
from headcount.model.scores import Score
from headcount.model.transformer import Transformer

# Two layers show what one cannot: state that is wrongly shared between them.
LAYERS = 2
SMOOTHING = 0.1


def build_subject(config: dict[str, Any]) -> Transformer:
    """The configured model in float64, without dropout and with at most two layers in a stack."""
    shape = {key: 0.0 if key.endswith("dropout") else value for key, value in config["model"].items()}
    shape |= {key: min(shape[key], LAYERS) for key in ("layers", "decoder_layers")}
    model = build_model({**config, "model": shape}, VOCABULARY).double()
    with torch.no_grad():
        for weight in model.parameters():
            # A gate that starts at zero, or a chain of small matrices, would hide whatever lies behind it.
            weight.add_(torch.randn_like(weight), alpha=0.5 * weight.size(-1) ** -0.5 if weight.dim() > 1 else 0.1)
    return model


def in_mode(model: Transformer, training: bool) -> Transformer:
    """Training mode shows leaks such as batch statistics. A variant's own dropout layers stay off."""
    model.train(training)
    for module in model.modules():
        if isinstance(module, nn.Dropout):
            module.eval()
    return model


def real_logits(model: Transformer, batch: Batch, training: bool) -> Tensor:
    """Attention picks its kernel by whether gradients are wanted, so each mode runs as it does in use."""
    with torch.set_grad_enabled(training):
        return in_mode(model, training)(batch.source, batch.target)[batch.target.real_BL].detach()


def training_pass(model: Transformer, batches: list[Batch], plain_loss: bool = False) -> tuple[Tensor, Tensor]:
    """The logits of the real tokens, and the gradient of their summed loss as one vector."""
    in_mode(model, training=True).zero_grad()
    logits = []
    for source, target, labels_BL in batches:
        states_BLD, real_BL = model.states(source, target), target.real_BL
        logits.append(model.logits(states_BLD)[real_BL])
        if plain_loss:
            loss = F.cross_entropy(logits[-1], labels_BL[real_BL], reduction="sum", label_smoothing=SMOOTHING)
        else:
            output_CD = model.embeddings.output
            loss = smoothed_loss(states_BLD, output_CD, labels_BL, real_BL, SMOOTHING, model.compute_dtype)
        with torch.autocast(model.device.type, enabled=False):
            loss.backward()
    gradients = [torch.zeros_like(weight) if weight.grad is None else weight.grad for weight in model.parameters()]
    return torch.cat(logits).detach(), nn.utils.parameters_to_vector([each.contiguous() for each in gradients])


def with_plain_attention(model: Transformer) -> Transformer:
    """A copy in which every score attends by Equation 1 on its own `forward`."""
    model = deepcopy(model)
    for module in model.modules():
        if isinstance(module, Score):
            module.attend = partial(plain_attend, module)  # type: ignore[method-assign]
    return model


def plain_attend(score: Score, q_BHLK: Tensor, k_BHSK: Tensor, v_BHSV: Tensor, bias_BHLS: Tensor, _: float) -> Tensor:
    # A plain additive score keeps a hidden layer for every pair, which at `base` size is gigabytes over all layers.
    logits_BHLS = checkpoint(score, q_BHLK, k_BHSK, use_reentrant=False)
    return torch.softmax(logits_BHLS + bias_BHLS, -1) @ v_BHSV
