"""The backward pass in fewer kernels, for a GPU. Shapes: N layers, T tokens, I inputs, O outputs.

A small linear layer's own kernels take longer to start than to run. So all such layers' weights are converted
together, and those of one shape get their gradients from one product.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from headcount.data.batching import Batch

SMALL_WEIGHT = 2**20


class Call(NamedTuple):
    layer: nn.Linear
    input: Tensor
    output: Tensor


def add_gradients(module: nn.Module, batch: Batch, tokens: Tensor) -> Tensor:
    """Gives `module(batch) / tokens`, and adds its gradient to each weight's `grad`."""
    device, weights = tokens.device.type, dict(module.named_parameters())
    dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else tokens.dtype
    layers = {name: layer for name, layer in module.named_modules() if is_small(layer)}
    small = {name: weights.pop(name) for prefix, layer in layers.items() for name, _ in layer.named_parameters(prefix)}
    with recorded(layers.values(), dtype) as calls:
        loss = torch.func.functional_call(module, converted(small, dtype), (batch,)) / tokens
    with torch.autocast(device, enabled=False):
        found = torch.autograd.grad(loss, [*weights.values(), *(call.output for call in calls)])
        add_to(weights.values(), found[: len(weights)])
        by_shape = defaultdict(list)
        for (layer, x, _), grad in zip(calls, found[len(weights) :], strict=True):
            by_shape[x.shape, grad.shape].append((layer, x, grad))
        for alike, inputs, grads in (zip(*group, strict=True) for group in by_shape.values()):
            x_NTI, grad_NTO = (torch.stack(each).flatten(1, -2) for each in (inputs, grads))
            add_to((layer.weight for layer in alike), (grad_NTO.mT @ x_NTI).to(tokens.dtype))
            add_to((layer.bias for layer in alike), grad_NTO.sum(1, dtype=tokens.dtype))
    return loss.detach()


def is_small(layer: nn.Module) -> bool:
    return isinstance(layer, nn.Linear) and layer.weight.numel() <= SMALL_WEIGHT


def add_to(weights: Iterable[Any], gradients: Iterable[Tensor]) -> None:
    torch._foreach_add_([weight.grad for weight in weights], list(gradients))


def converted(weights: dict[str, nn.Parameter], dtype: torch.dtype) -> dict[str, Tensor]:
    copies = {name: torch.empty_like(weight, dtype=dtype) for name, weight in weights.items()}
    if copies:
        torch._foreach_copy_(list(copies.values()), [weight.detach() for weight in weights.values()])
    return copies


@contextmanager
def recorded(layers: Iterable[nn.Module], dtype: torch.dtype) -> Iterator[list[Call]]:
    calls: list[Call] = []
    convert = cache(lambda x: x.to(dtype))  # queries, keys and values share their input

    def record(layer: Any, inputs: tuple[Tensor], output: Tensor) -> None:
        calls.append(Call(layer, inputs[0].detach(), output))

    with ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(layer.register_forward_pre_hook(lambda _, inputs: convert(inputs[0])))
            hooks.enter_context(layer.register_forward_hook(record))
        yield calls
