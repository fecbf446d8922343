import copy

import numpy as np
import pytest
import sacrebleu
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from headcount.analysis.importance import gate_gradients, gated, importance, pruning_counts, pruning_curves
from headcount.data.corpus import EvalSet
from headcount.data.tokenizer import BOS, EOS
from headcount.model.rows import Rows
from headcount.observation import list_heads
from headcount.translator import load


def with_scaled_head(model, head, factor):
    """The head's columns of the output projection are scaled, and no hook is involved."""
    model = copy.deepcopy(model)
    layer = (model.encoder if head.site == "encoder" else model.decoder).layers[head.layer - 1]
    attention = layer.cross if head.site == "cross" else layer.mixer
    attention.w_o.weight.detach().split(attention.site.d_v, 1)[head.head - 1].mul_(factor)
    return model


@torch.no_grad()
def losses(model, tokenizer, pairs):
    """Of each sentence alone."""
    found = []
    for source, target in zip(*map(tokenizer.encode, (pairs.sources, pairs.references)), strict=True):
        logits = model(Rows.padded([[*source, EOS]]), Rows.padded([[BOS, *target]]))[0]
        found.append(F.cross_entropy(logits, torch.tensor([*target, EOS]), reduction="sum"))
    return torch.stack(found)


@pytest.mark.parametrize(
    "overrides",
    ["model.heads=2", "model.layers=1 model.kv_heads=2 model.cross.heads=2 attention=additive", "mixer=lstm"],
)
def test_importance_matches_finite_differences(untrained, pairs, overrides):
    translator, step = untrained(*overrides.split()), 1e-6
    model, heads = translator.model, list_heads(translator.model)
    above, below = (
        torch.stack([losses(with_scaled_head(model, head, factor), translator.tokenizer, pairs) for head in heads], 1)
        for factor in (1 + step, 1 - step)
    )
    slopes = (above - below) / (2 * step)
    assert_close(gate_gradients(translator, pairs), slopes, rtol=1e-5, atol=1e-7)

    raw, scaled = importance(translator, pairs)
    np.testing.assert_allclose(raw, slopes.abs().mean(0), rtol=1e-5)
    for index, head in enumerate(heads):
        layer = [raw[other] for other, each in enumerate(heads) if each[:2] == head[:2]]
        assert scaled[index] == pytest.approx(raw[index] / np.linalg.norm(layer))
    assert all(weight.grad is None for weight in model.parameters())


def test_gates_follow_sentences_into_a_windows_blocks(untrained):
    translator = untrained("mixer=windowed", "model.layers=1")
    pairs = EvalSet("long", ["a b c " * 50 + "d", "e f"], ["g", "h a " * 70 + "b"])
    in_blocks = gate_gradients(translator, pairs)
    for stack in (translator.model.encoder, translator.model.decoder):
        stack.layers[0].mixer.block = 1000
    assert_close(in_blocks, gate_gradients(translator, pairs))


def test_gating_a_head_equals_removing_its_weights(untrained, pairs):
    translator = untrained("model.heads=2", "model.cross.heads=4", "model.kv_heads=1")
    model, heads = translator.model, list_heads(translator.model)
    whole = losses(model, translator.tokenizer, pairs)
    for index, head in enumerate(heads):
        with gated(model, 1 - torch.eye(len(heads), dtype=torch.float64)[index]):
            found = losses(model, translator.tokenizer, pairs)
        assert_close(found, losses(with_scaled_head(model, head, 0), translator.tokenizer, pairs))
        assert not torch.allclose(found, whole)
    assert torch.equal(losses(model, translator.tokenizer, pairs), whole)


def test_pruning_scores_the_model_without_its_least_important_heads(trained):
    translator = load(trained, device="cpu")
    sources = next(trained.glob("evaluations/*/sources.txt")).read_text().splitlines()[:30]
    pairs = EvalSet("val", sources, [" ".join(source.split()[::-1]) for source in sources])
    scores, heads = importance(translator, pairs)[1], list_heads(translator.model)
    points = list(pruning_curves(translator, pairs, "13a", scores, [0, 7], shuffles=1))
    assert [point[:3] for point in points] == [(order, n, 12) for order in ("importance", "random 1") for n in (0, 7)]
    for index in np.argsort(scores)[:7]:
        translator.model = with_scaled_head(translator.model, heads[index], 0)
    expected = sacrebleu.corpus_bleu(translator.translate(sources), [pairs.references]).score
    assert points[1].bleu == pytest.approx(expected)
    assert points[0].bleu == points[2].bleu > points[1].bleu


def test_pruning_counts():
    assert pruning_counts(48, 4) == [0, 10, 19, 29, 38]
    assert pruning_counts(3, 100) == [0, 1, 2]
    assert pruning_counts(1, 4) == [0]
