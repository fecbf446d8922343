import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from headcount.assembly import build_model
from headcount.config.compose import compose
from headcount.data.batching import pack
from headcount.data.corpus import Ragged
from headcount.data.tokenizer import BOS, EOS, PAD
from headcount.model.cost import count_parameters, flops_per_token
from headcount.model.loss import smoothed_loss
from headcount.model.rows import Rows

WIDTH, INNER, LAYERS, WORDS = 64, 24, 2, 30


@pytest.fixture
def float64():
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


class TorchTransformer(nn.Module):
    def __init__(self, pre_norm, heads):
        super().__init__()
        settings = {"dropout": 0.0, "batch_first": True, "norm_first": pre_norm}
        final = [nn.LayerNorm(WIDTH) if pre_norm else None for _ in range(2)]
        layer = nn.TransformerEncoderLayer(WIDTH, heads, INNER, **settings)
        self.encoder = nn.TransformerEncoder(layer, LAYERS, final[0], enable_nested_tensor=False)
        layer = nn.TransformerDecoderLayer(WIDTH, heads, INNER, **settings)
        self.decoder = nn.TransformerDecoder(layer, LAYERS, final[1])
        self.table = nn.Parameter(torch.empty(WORDS, WIDTH))

    def embed(self, ids):
        waves = [
            [(math.cos if i % 2 else math.sin)(position / 10000 ** (i // 2 * 2 / WIDTH)) for i in range(WIDTH)]
            for position in range(ids.size(1))
        ]
        return self.table[ids] * math.sqrt(WIDTH) + torch.tensor(waves)

    def forward(self, source, target):
        memory = self.encoder(self.embed(source), src_key_padding_mask=source == PAD)
        future = torch.ones(target.size(1), target.size(1)).triu(1).bool()
        return self.decoder(self.embed(target), memory, future, memory_key_padding_mask=source == PAD) @ self.table.T


def in_torch_layout(ours):
    """Our tensors under torch's names."""
    theirs = {"table": ours["embeddings.output"]}
    for kind in ("weight", "bias"):
        for stack, sites in (
            ("encoder", {"mixer": "self_attn"}),
            ("decoder", {"mixer": "self_attn", "cross": "multihead_attn"}),
        ):
            if f"{stack}.norm.{kind}" in ours:
                theirs[f"{stack}.norm.{kind}"] = ours[f"{stack}.norm.{kind}"]
            for layer in (f"{stack}.layers.{index}" for index in range(LAYERS)):
                for site, name in sites.items():
                    theirs[f"{layer}.{name}.in_proj_{kind}"] = torch.cat(
                        [ours[f"{layer}.{site}.w_{x}.{kind}"] for x in "qkv"]
                    )
                    theirs[f"{layer}.{name}.out_proj.{kind}"] = ours[f"{layer}.{site}.w_o.{kind}"]
                for n in (1, 2):
                    theirs[f"{layer}.linear{n}.{kind}"] = ours[f"{layer}.feed_forward.w_{n}.{kind}"]
                for n in range(len(sites) + 1):
                    theirs[f"{layer}.norm{n + 1}.{kind}"] = ours[f"{layer}.around.{n}.norm.{kind}"]
    return theirs


@pytest.mark.parametrize("heads", [1, 4, 32])
@pytest.mark.parametrize("norm", ["post", "pre"])
def test_logits_and_gradients_match_torch_nn(norm, heads, float64):
    torch.manual_seed(0)
    shape = {"d_model": WIDTH, "heads": heads, "d_ff": INNER, "layers": LAYERS, "dropout": 0}
    model = build_model(compose([f"norm={norm}", *(f"model.{key}={value}" for key, value in shape.items())]), WORDS)
    for parameter in model.parameters():  # so that biases and gains are not at their neutral values
        parameter.data += 0.2 * torch.randn_like(parameter)
    oracle = TorchTransformer(norm == "pre", heads)
    oracle.load_state_dict(in_torch_layout(model.state_dict()))
    rng = np.random.default_rng(0)
    sources, targets = ([rng.integers(4, WORDS, rng.integers(1, 25)).tolist() for _ in range(12)] for _ in range(2))
    source, target = Rows.padded([[*ids, EOS] for ids in sources]), Rows.padded([[BOS, *ids] for ids in targets])
    labels = Rows.padded([[*ids, EOS] for ids in targets]).ids_BL

    expected = oracle(source.ids_BL, target.ids_BL)
    torch.testing.assert_close(model(source, target)[target.real_BL], expected[target.real_BL], rtol=1e-9, atol=1e-9)

    # The gradients go through the path that training takes: packed rows and the fused loss.
    expected_loss = F.cross_entropy(expected.mT, labels, ignore_index=PAD, label_smoothing=0.1, reduction="sum")
    batch = pack(Ragged.from_lists(sources), Ragged.from_lists(targets), np.arange(12))
    assert len(batch.labels_BL) < 12
    states = model.states(batch.source, batch.target)
    loss = smoothed_loss(states, model.embeddings.output, batch.labels_BL, batch.target.real_BL, 0.1, torch.float64)
    torch.testing.assert_close(loss, expected_loss, rtol=1e-10, atol=0)
    (loss + expected_loss).backward()
    gradients = in_torch_layout({name: parameter.grad for name, parameter in model.named_parameters()})
    torch.testing.assert_close(gradients, {name: p.grad for name, p in oracle.named_parameters()}, rtol=1e-8, atol=1e-8)


@pytest.mark.parametrize(("size", "parameters"), [("base", 63_082_496), ("big", 214_245_376)])
def test_the_papers_models_have_their_parameter_counts(size, parameters):
    with torch.device("meta"):
        assert count_parameters(build_model(compose([f"model={size}"]), 37_000)) == parameters


def test_flops_match_torchs_counter():
    from torch.utils.flop_counter import FlopCounterMode

    model = build_model(compose(["model=micro", "model.d_k=8"]), 100)
    with FlopCounterMode(display=False) as counter:
        model(Rows.padded([[5] * 7]), Rows.padded([[5] * 11])).sum().backward()
    assert flops_per_token(model, 7, 11) * 11 == pytest.approx(counter.get_total_flops())
