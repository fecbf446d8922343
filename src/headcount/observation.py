"""Watching and gating a model's heads from outside, through each attention layer's probe."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from headcount.config.schema import SITES
from headcount.data.corpus import EvalSet
from headcount.model.attention import Attention, CrossAttention
from headcount.model.context import Context
from headcount.model.scores import weigh
from headcount.model.transformer import Transformer


class Head(NamedTuple):
    site: str
    layer: int  # from 1
    head: int  # from 1


class Layer(NamedTuple):
    site: str
    number: int
    attention: Attention
    heads: slice  # its share of `list_heads`


class Seen(NamedTuple):
    """What one layer's heads were given."""

    layer: Layer
    q_BHLK: Tensor
    k_BHSK: Tensor
    context: Context

    def logits(self) -> Tensor:
        """Before any position bias, and right only where a key is visible."""
        logits_BHLS = self.layer.attention.score.visible_logits(self.q_BHLK, self.k_BHSK, self.context.bias_BHLS)
        return logits_BHLS.to(torch.promote_types(logits_BHLS.dtype, torch.float32))

    def weights(self) -> Tensor:
        return weigh(self.logits(), self.context.bias_BHLS)


def attention_layers(model: Transformer) -> list[Layer]:
    """By site, then by depth. A mixer without attention has none."""
    found = [
        ("cross" if isinstance(module, CrossAttention) else name, number, module)
        for name, stack in (("encoder", model.encoder), ("decoder", model.decoder))
        for number, layer in enumerate(stack.layers, 1)
        for module in layer.modules()
        if isinstance(module, Attention)
    ]
    layers, start = [], 0
    for site, number, module in sorted(found, key=lambda each: SITES.index(each[0])):
        layers.append(Layer(site, number, module, slice(start, start := start + module.site.heads)))
    return layers


def list_heads(model: Transformer) -> list[Head]:
    heads, counts = [], Counter[tuple[str, int]]()
    for site, number, attention, _ in attention_layers(model):
        for _ in range(attention.site.heads):
            counts[site, number] += 1
            heads.append(Head(site, number, counts[site, number]))
    return heads


@contextmanager
def probing(model: Transformer, visit: Callable[[Seen, Tensor], Tensor | None]) -> Iterator[None]:
    """`visit` gets each layer's inputs and its heads' output, [B, H, L, V], which it may replace."""

    def hook(layer: Layer, probe: Any, inputs: Any, heads_BHLV: Tensor) -> Tensor | None:
        return visit(Seen(layer, *inputs[1:]), heads_BHLV)

    with ExitStack() as hooks:
        for layer in attention_layers(model):
            hooks.enter_context(layer.attention.probe.register_forward_hook(partial(hook, layer)))
        yield


def evenly_spaced(size: int, most: int) -> np.ndarray:
    """The indices of a sample that is the same for every arm and seed."""
    return np.arange(min(size, most)) * size // min(size, most)


def sample(pairs: EvalSet, most: int) -> EvalSet:
    chosen = evenly_spaced(len(pairs), most)
    return EvalSet(pairs.name, *([side[index] for index in chosen] for side in (pairs.sources, pairs.references)))


def entropy(weights_BHLS: Tensor) -> Tensor:
    """Of each query's weights, in nats."""
    return torch.special.entr(weights_BHLS).sum(-1)
