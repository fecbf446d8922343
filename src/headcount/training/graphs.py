"""CUDA graphs. A micro-batch is hundreds of short kernels, which Python cannot launch as fast as a GPU runs them."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from headcount.assembly import MODEL_KEYS
from headcount.config.variants import outside_targets
from headcount.data.batching import Batch
from headcount.model.rows import Rows
from headcount.training.backward import add_gradients

MOST_GRAPHS = 128


def can_replay(config: dict[str, Any], model: nn.Module) -> bool:
    """A replay runs no Python, so it would skip hooks and freeze whatever the user's own code decides."""
    trainer = config["trainer"]
    watched = config["callbacks"] or trainer["profile"] or any(outside_targets([config[key] for key in MODEL_KEYS]))
    reads_lengths = any(isinstance(module, nn.RNNBase) for module in model.modules())
    one_gpu = trainer["accelerator"] == "cuda" and trainer["devices"] * trainer["num_nodes"] == 1
    return one_gpu and not (watched or reads_lengths or trainer["compile"])


class Replayed:
    """A function of tensors, recorded the second time that it meets their shapes and replayed from then on.

    The graphs share their memory, so the function returns nothing and writes to tensors that exist already.
    """

    def __init__(self, function: Callable[..., None]) -> None:
        self.function = function
        self.seen: set[tuple[torch.Size, ...]] = set()
        self.graphs: dict[tuple[torch.Size, ...], tuple[torch.cuda.CUDAGraph, list[Tensor]]] = {}
        self.pool = torch.cuda.graph_pool_handle()

    def __call__(self, *tensors: Tensor) -> None:
        shapes = tuple(tensor.shape for tensor in tensors)
        if shapes in self.seen and shapes not in self.graphs and self.has_room():
            graph, inputs = torch.cuda.CUDAGraph(), [tensor.clone() for tensor in tensors]
            with torch.cuda.graph(graph, self.pool):
                self.function(*inputs)
            self.graphs[shapes] = graph, inputs
        self.seen.add(shapes)
        if shapes in self.graphs:
            graph, inputs = self.graphs[shapes]
            torch._foreach_copy_(inputs, tensors)
            graph.replay()
        else:
            self.function(*tensors)

    def has_room(self) -> bool:
        """New shapes cannot use the graphs' memory, so the card must hold a micro-batch twice over."""
        return len(self.graphs) < MOST_GRAPHS and torch.cuda.mem_get_info()[0] > 2 * torch.cuda.max_memory_allocated()


class ReplayedBackward:
    """Adds a micro-batch's gradients to the weights' own, and gives its loss. Calling `module` gives a summed loss."""

    def __init__(self, module: nn.Module) -> None:
        self.module, self.weights = module, list(module.parameters())
        self.gradients = [torch.zeros_like(weight) for weight in self.weights]
        self.loss, self.tokens = (self.gradients[0].new_zeros(()) for _ in range(2))
        self.run = Replayed(self.backward)

    def __call__(self, batch: Batch, tokens: int) -> Tensor:
        if self.weights[0].grad is None:
            torch._foreach_zero_(self.gradients)
            for weight, gradient in zip(self.weights, self.gradients, strict=True):
                weight.grad = gradient
        self.tokens.fill_(tokens)
        self.run(*batch.source, *batch.target, batch.labels_BL)
        return self.loss

    def backward(self, *fields: Tensor) -> None:
        batch = Batch(Rows(*fields[:3]), Rows(*fields[3:6]), fields[6])
        self.loss.copy_(add_gradients(self.module, batch, self.tokens))
