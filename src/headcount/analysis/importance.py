"""How much each head matters, and what pruning costs (Michel et al. 2019). Shapes: N sentences, A all heads."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from headcount.data.corpus import EvalSet
from headcount.evaluation import reference_losses, scoring_batches
from headcount.metrics import Bleu
from headcount.model.transformer import Transformer
from headcount.observation import Seen, attention_layers, list_heads, probing
from headcount.translator import Translator

BY_IMPORTANCE = "importance"


def gated(model: Transformer, gates: Tensor) -> AbstractContextManager[None]:
    """Each head's output is multiplied by its gate. Gates are [A], or [N, A] by sentence number."""

    def visit(seen: Seen, heads_BHLV: Tensor) -> Tensor:
        own = gates[..., seen.layer.heads]
        if own.dim() == 1:
            return heads_BHLV * own[:, None, None]
        return heads_BHLV * own[seen.context.queries.sentences_BL].mT[..., None]

    return probing(model, visit)


def gate_gradients(translator: Translator, pairs: EvalSet) -> Tensor:
    """The gradient of each sentence's loss at each gate. With gates of its own, a sentence needs no pass of its own."""
    model = translator.model.eval()
    gates_NA = model.embeddings.output.new_ones(len(pairs), len(list_heads(model))).requires_grad_()
    with gated(model, gates_NA), torch.enable_grad():
        for batch in scoring_batches(pairs, translator.tokenizer):
            reference_losses(model, batch.to(model.device)).sum().backward(inputs=[gates_NA])
    assert gates_NA.grad is not None
    return gates_NA.grad


def importance(translator: Translator, pairs: EvalSet) -> tuple[np.ndarray, np.ndarray]:
    """The mean absolute gradient at each gate, and the same scaled to length 1 in each layer."""
    raw_A = gate_gradients(translator, pairs).abs().mean(0).double().cpu()
    layers = attention_layers(translator.model)
    scaled_A = torch.cat([torch.nn.functional.normalize(raw_A[layer.heads], dim=0) for layer in layers])
    return raw_A.numpy(), scaled_A.numpy()


class Pruned(NamedTuple):
    order: str  # BY_IMPORTANCE, or "random 1" and so on
    pruned: int
    heads: int
    bleu: float


def pruning_counts(heads: int, points: int) -> list[int]:
    """Evenly spaced from none, and short of all."""
    return sorted({min(round(heads * point / (points + 1)), heads - 1) for point in range(points + 1)})


def pruning_curves(
    translator: Translator, pairs: EvalSet, tokenize: str, scores_A: np.ndarray, counts: Sequence[int], shuffles: int
) -> Iterator[Pruned]:
    """BLEU with the least important heads switched off, and then with heads picked at random."""
    model, sources = translator.model, translator.encode(pairs.sources)
    orders = {BY_IMPORTANCE: np.argsort(scores_A, kind="stable")}
    for seed in range(1, shuffles + 1):
        orders[f"random {seed}"] = np.random.default_rng(seed).permutation(len(scores_A))
    known: dict[frozenset[int], float] = {}
    for name, order in orders.items():
        for count in counts:
            if (removed := frozenset(order[:count].tolist())) not in known:
                gates_A, bleu = model.embeddings.output.new_ones(len(scores_A)), Bleu(tokenize)
                gates_A[list(removed)] = 0
                with gated(model, gates_A):
                    bleu.update(translator.text(translator.decode(sources)), pairs.references)
                known[removed] = bleu.compute().item()
            yield Pruned(name, count, len(scores_A), known[removed])
