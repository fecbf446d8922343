"""Each variant against its formula, written out for one sentence."""

import copy
import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

from headcount.assembly import build_model
from headcount.config.compose import compose
from headcount.config.variants import built_in
from headcount.errors import UserError
from headcount.model import additive
from headcount.model.context import Context
from headcount.model.cost import count_parameters
from headcount.model.positions import Alibi, Relative, StackShape
from headcount.model.rows import Rows
from headcount.model.scores import Additive

D, VOCABULARY = 12, 20
SMALL = ["model=micro", "model.layers=1", f"model.d_model={D}", "model.d_ff=9", "model.heads=2", "model.dropout=0"]
STACKS = {"encoder": False, "decoder": True}


def fresh(*overrides):
    torch.manual_seed(0)
    return build_model(compose([*SMALL, *overrides]), VOCABULARY)


def built(*overrides):
    """In float64, and with no weight left at 0 or 1."""
    model = fresh(*overrides).double()
    with torch.no_grad():
        for weight in model.parameters():
            weight.normal_(std=0.3)
    return model


def states(length, width=D):
    return torch.randn(length, width, dtype=torch.float64, requires_grad=True)


def sentence(length):
    return Rows.padded([torch.randint(VOCABULARY, (length,)).tolist()])


def mixed(stack, x, causal):
    rows = sentence(len(x))
    return stack.layers[0].mixer(x[None], Context(rows, rows, torch.float64, causal, stack.positions))[0]


def same_with_gradients(found, expected, leaves, tolerance=1e-9):
    direction = torch.randn_like(expected)
    gradients = [torch.autograd.grad(y, leaves, direction, materialize_grads=True) for y in (found, expected)]
    assert_close((found, gradients[0]), (expected, gradients[1]), rtol=tolerance, atol=tolerance)


def scaled_dot(head, q, k):
    return q @ k.T / math.sqrt(q.size(1))


def attention(module, x, memory, causal=False, logits_of=scaled_dot, radius=math.inf):
    site, heads = module.site, []
    offsets = torch.arange(len(memory)) - torch.arange(len(x))[:, None]
    hidden = (offsets.abs() > radius) | (causal & (offsets > 0))
    for head in range(site.heads):
        group = head * site.kv_heads // site.heads
        q = module.w_q(x).split(site.d_k, 1)[head]
        k, v = module.w_k(memory).split(site.d_k, 1)[group], module.w_v(memory).split(site.d_v, 1)[group]
        heads.append(logits_of(head, q, k).masked_fill(hidden, -math.inf).softmax(1) @ v)
    return module.w_o(torch.cat(heads, 1))


def check_self_attention(model, logits_for=lambda stack: scaled_dot, length=7, radius=math.inf, tolerance=1e-9):
    for name, causal in STACKS.items():
        stack, x = getattr(model, name), states(length)
        expected = attention(stack.layers[0].mixer, x, x, causal, logits_for(stack), radius)
        same_with_gradients(mixed(stack, x, causal), expected, [x, *stack.parameters()], tolerance)


@pytest.mark.parametrize("width", [12, 7])
def test_sinusoids(width):
    positions = built(f"model.d_model={width}", "model.heads=1").encoder.positions
    places = [0, 1, 5, 2047]
    expected = [
        [(math.cos if i % 2 else math.sin)(place / 10000 ** ((i - i % 2) / width)) for i in range(width)]
        for place in places
    ]
    found = positions.embed(torch.ones(1, 4, width), torch.tensor([places]))[0] - 1
    assert_close(found.float(), torch.tensor(expected), rtol=0, atol=1e-6)


def test_learned_positions_and_none():
    x, places = states(3)[None], torch.tensor([[4, 0, 2047]])
    learned = built("positions=learned")
    assert_close(learned.encoder.positions.embed(x, places), x + learned.encoder.positions.table[places] * D**0.5)
    assert learned.encoder.positions.table is not learned.decoder.positions.table

    model, source = built("positions=none"), sentence(6)
    assert_close(model.encode(source._replace(ids_BL=source.ids_BL.flip(1))), model.encode(source).flip(1))


def test_rotary():
    def turned(x):
        rows = []
        for place, row in enumerate(x):
            angles = [place / 10000 ** (i / len(row)) for i in range(0, len(row), 2)]
            turns = [x.new_tensor([[math.cos(a), -math.sin(a)], [math.sin(a), math.cos(a)]]) for a in angles]
            rows.append(torch.block_diag(*turns) @ row)
        return torch.stack(rows)

    model = built("positions=rotary", "model.kv_heads=1", "model.d_v=5")
    # The table is stored in float32.
    check_self_attention(model, lambda _: lambda head, q, k: scaled_dot(head, turned(q), turned(k)), tolerance=1e-6)


@pytest.mark.parametrize(
    ("heads", "exponents"),
    [(1, [8]), (8, [1, 2, 3, 4, 5, 6, 7, 8]), (6, [2, 4, 6, 8, 1, 3]), (12, [*range(1, 9), 0.5, 1.5, 2.5, 3.5])],
)
def test_alibi_slopes(heads, exponents):
    bias = Alibi(StackShape(D, heads, 4, causal=False)).bias(torch.tensor([[[-3, 0, 3]]]))
    assert_close(bias[0, :, 0], torch.tensor([[-3 * 2**-each, 0, -3 * 2**-each] for each in exponents]))


def test_alibi_is_added_to_the_logits():
    def logits(head, q, k):
        return scaled_dot(head, q, k) - [2**-4, 2**-8][head] * (torch.arange(7) - torch.arange(7)[:, None]).abs()

    check_self_attention(built("positions=alibi"), lambda _: logits)


def t5_bucket(offset, causal, buckets=32, max_distance=128):
    """In whole numbers, so that no boundary depends on how a logarithm rounds."""
    each_way = buckets if causal else buckets // 2
    distance, exact = max(-offset, 0) if causal else abs(offset), each_way // 2
    far = each_way - exact
    reached = sum(distance**far * exact**step >= exact**far * max_distance**step for step in range(1, far))
    return (distance if distance < exact else exact + reached) + each_way * (offset > 0 and not causal)


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("sizes", [(32, 128), (8, 20), (16, 64), (64, 256)])
def test_t5_buckets(causal, sizes):
    positions, offsets = Relative(StackShape(D, 2, 4, causal), *sizes), range(-300, 301)
    expected = positions.table[:, [t5_bucket(offset, causal, *sizes) for offset in offsets]]
    assert_close(positions.bias(torch.tensor([[offsets]]))[0, :, 0], expected)


def test_the_relative_bias_is_added_to_the_logits():
    def logits_for(stack):
        buckets = [[t5_bucket(key - query, stack.positions.shape.causal) for key in range(20)] for query in range(20)]
        return lambda head, q, k: scaled_dot(head, q, k) + stack.positions.table[head][torch.tensor(buckets)]

    check_self_attention(built("positions=relative"), logits_for, length=20)


def test_unscaled_dot_products():
    check_self_attention(built("attention=dot"), lambda _: lambda head, q, k: q @ k.T)


def test_additive_scores_in_chunks(monkeypatch):
    def logits_for(stack):
        return lambda head, q, k: torch.tanh(q[:, None] + k) @ stack.layers[0].mixer.score.v_HK[head]

    monkeypatch.setitem(additive.CHUNK_VALUES, "cpu", 5 * D)
    check_self_attention(built("attention=additive", "model.kv_heads=1"), logits_for)


def test_a_gpus_additive_chunks_have_the_formulas_logits_and_gradients(monkeypatch):
    score, q, k = Additive(3, 4).double(), torch.randn(2, 3, 7, 4).double(), torch.randn(2, 3, 5, 4).double()
    monkeypatch.setitem(additive.CHUNK_VALUES, "cuda", 2 * k.numel())
    inputs, pull = (q.requires_grad_(), k.requires_grad_(), score.v_HK), torch.randn(2, 3, 7, 5).double()
    expected = (torch.tanh(q[:, :, :, None] + k[:, :, None]) * score.v_HK[:, None, None]).sum(-1)
    found = additive.logits_in_chunks(score, q, k)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(logits, inputs, pull) for logits in (found, expected)))


def test_additive_attention_does_not_keep_its_hidden_layer():
    def kept_bytes(work):
        sizes = {}

        def note(tensor):
            sizes[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
            work()
        return sum(sizes.values())

    score, (q, k, v) = Additive(8, 64), torch.randn(3, 1, 8, 100, 64, requires_grad=True)
    hidden_layer = 8 * 100 * 100 * 64 * 4
    assert kept_bytes(lambda: score(q, k)) >= hidden_layer
    assert kept_bytes(lambda: score.attend(q, k, v, None, 0.0)) < hidden_layer / 10
    assert kept_bytes(lambda: additive.logits_in_chunks(score, q, k)) < hidden_layer / 10


def test_a_subclass_of_additive_keeps_its_own_logits():
    class Flat(Additive):
        def forward(self, q, k):
            return 0 * super().forward(q, k)

    q, k, v = torch.randn(3, 1, 2, 5, 4)
    assert_close(Flat(2, 4).attend(q, k, v, None, 0.0), v.mean(2, keepdim=True).expand_as(v))


def test_each_site_has_its_own_heads_sizes_and_score():
    sizes = {"encoder": (6, 2, 3, 5), "decoder": (4, 1, 7, 2), "cross": (9, 3, 2, 4)}
    names = ("heads", "kv_heads", "d_k", "d_v")
    settings = [f"model.{site}.{name}={n}" for site in sizes for name, n in zip(names, sizes[site], strict=True)]
    model = built(*settings, "attention@model.cross.score=dot")
    layer = model.decoder.layers[0]
    for module, expected in zip((model.encoder.layers[0].mixer, layer.mixer, layer.cross), sizes.values(), strict=True):
        assert tuple(getattr(module.site, name) for name in names) == expected
    check_self_attention(model)
    x, memory = states(4), states(6)
    found = layer.cross(x[None], memory[None], Context(sentence(4), sentence(6), torch.float64))[0]
    expected = attention(layer.cross, x, memory, logits_of=lambda head, q, k: q @ k.T)
    same_with_gradients(found, expected, [x, memory, *layer.parameters()])


@pytest.mark.parametrize(("radius", "length"), [(2, 9), (3, 150), (70, 215)])
def test_windowed_attention_whole_and_in_blocks(radius, length):
    check_self_attention(built("mixer=windowed", f"mixer.radius={radius}"), length=length, radius=radius)


@pytest.mark.parametrize("kernel", [1, 3, 9])
def test_convolution(kernel):
    model = built("mixer=convolution", f"mixer.kernel={kernel}")
    for name, causal in STACKS.items():
        stack, x = getattr(model, name), states(6)
        layer = stack.layers[0].mixer
        padded = F.pad(x.T, (kernel - 1, 0) if causal else (kernel // 2, kernel // 2))
        hidden = F.conv1d(padded, layer.filter.weight.view(D, kernel, D).mT, layer.filter.bias)
        same_with_gradients(mixed(stack, x, causal), layer.w_o(hidden.T.relu()), [x, *layer.parameters()])


def test_lstm():
    def run(x, w_i, w_h, b_i, b_h):
        h = c = x.new_zeros(w_h.size(1))
        outputs = []
        for token in x:
            i, f, g, o = (w_i @ token + b_i + w_h @ h + b_h).chunk(4)
            c = f.sigmoid() * c + i.sigmoid() * g.tanh()
            h = o.sigmoid() * c.tanh()
            outputs.append(h)
        return torch.stack(outputs)

    model = built("mixer=lstm")
    for name, causal in STACKS.items():
        stack, x = getattr(model, name), states(6)
        layer = stack.layers[0].mixer
        directions = layer.lstm.all_weights
        hidden = [run(x, *directions[0])] + ([] if causal else [run(x.flip(0), *directions[1]).flip(0)])
        same_with_gradients(mixed(stack, x, causal), layer.w_o(torch.cat(hidden, 1)), [x, *layer.parameters()])


@pytest.mark.parametrize("option", ["mixer=convolution", "mixer=lstm", "activation=swiglu"])
def test_replacements_weigh_about_what_they_replace(option):
    with torch.device("meta"):
        default, changed = (build_model(compose(overrides), 1) for overrides in ([], [option]))
    assert count_parameters(changed) == pytest.approx(count_parameters(default), rel=0.05)


@pytest.mark.parametrize("activation", ["relu", "gelu", "swiglu"])
def test_activations(activation):
    network, x = built(f"activation={activation}").encoder.layers[0].feed_forward, states(5)
    z = network.w_1(x)
    if activation == "swiglu":
        hidden = z / (1 + torch.exp(-z)) * network.v(x)
    else:
        hidden = z * (z > 0) if activation == "relu" else z * (1 + torch.erf(z / math.sqrt(2))) / 2
    same_with_gradients(network(x), network.w_2(hidden), [x, *network.parameters()])


@pytest.mark.parametrize("norm", ["post", "pre"])
@pytest.mark.parametrize(("normalizer", "residual"), [("rms", "add"), ("layer", "none")])
def test_norms_and_residuals(norm, normalizer, residual):
    def normed(module, x):
        if normalizer == "rms":
            return x / (x.square().mean(1, keepdim=True) + 1e-5).sqrt() * module.weight
        return (x - x.mean(1, keepdim=True)) / (
            x.var(1, False, keepdim=True) + 1e-5
        ).sqrt() * module.weight + module.bias

    model, source = (
        built(f"norm={norm}", f"normalizer={normalizer}", f"residual={residual}", "positions=none"),
        sentence(5),
    )
    layer, kept = model.encoder.layers[0], residual == "add"
    x = model.embeddings.output[source.ids_BL[0]] * math.sqrt(D)
    for around, sublayer in zip(
        layer.around, (lambda x: attention(layer.mixer, x, x), layer.feed_forward), strict=True
    ):
        x = (
            kept * x + sublayer(normed(around.norm, x))
            if norm == "pre"
            else normed(around.norm, kept * x + sublayer(x))
        )
    expected = normed(model.encoder.norm, x) if norm == "pre" else x
    same_with_gradients(model.encode(source)[0], expected, list(model.parameters()))


def test_embeddings():
    ids, tied = torch.tensor([[3, 1, 3]]), built()
    unscaled, untied = built("embeddings=unscaled").embeddings, built("embeddings=untied")
    assert_close((unscaled.embed_source(ids), unscaled.embed_target(ids)), (unscaled.output[ids],) * 2)
    assert_close(untied.embeddings.embed_source(ids), untied.embeddings.source[ids] * math.sqrt(D))
    assert_close(untied.embeddings.embed_target(ids), untied.embeddings.target[ids] * math.sqrt(D))
    assert count_parameters(untied) - count_parameters(tied) == 2 * VOCABULARY * D


@pytest.mark.parametrize("rate", ["dropout", "embedding_dropout", "attention_dropout", "activation_dropout"])
def test_each_dropout_acts_in_its_own_place_alone(rate):
    model = built("model.embedding_dropout=0", "positions=none", "norm=pre", "model.d_ff=40", f"model.{rate}=0.5")
    source, stack = sentence(60), model.encoder
    layer, x, context = stack.layers[0], states(60)[None], Context(source, source, torch.float64)
    entry = copy.deepcopy(stack)
    entry.layers, entry.norm = nn.ModuleList(), nn.Identity()
    places = {
        "dropout": lambda: layer.around[0](x, torch.ones_like) - x,
        "embedding_dropout": lambda: entry.train(model.training)(x, context),
        "attention_dropout": lambda: layer.mixer(x, context),
        "activation_dropout": lambda: layer.feed_forward(x),
    }
    assert [name for name, place in places.items() if not torch.equal(place(), place())] == [rate]
    # Both of the last two come before a projection, so they leave no zeros in its output.
    zeros = (places[rate]() == 0).double().mean().item()
    assert zeros == pytest.approx(0.5 if rate in ("dropout", "embedding_dropout") else 0, abs=0.07)
    model.eval()
    assert torch.equal(places[rate](), places[rate]())


@pytest.mark.parametrize("init", ["xavier", "small", "normal"])
def test_initialisations(init):
    model = fresh(f"init={init}", "model.d_model=128", "model.d_ff=256", "model.heads=8", "model.kv_heads=1")
    for layer in (module for module in model.modules() if isinstance(module, nn.Linear)):
        std = {"xavier": math.sqrt(2 / sum(layer.weight.shape)), "small": math.sqrt(2 / (128 + 512)), "normal": 0.02}
        assert layer.weight.std().item() == pytest.approx(std[init], rel=0.06)
        assert not layer.bias.any()


@pytest.mark.parametrize(
    "overrides",
    [
        "positions=rotary model.d_k=3",
        "positions.base=0",
        "positions=relative positions.buckets=2",
        "mixer=windowed mixer.radius=0",
        "mixer=convolution mixer.kernel=4",
        "mixer=lstm mixer.width=0",
        "init=normal init.std=-1",
        "mixer=lstm positions=alibi",
        "mixer=convolution model.encoder.heads=1",
    ],
)
def test_settings_without_a_meaning_are_refused(overrides):
    with pytest.raises(UserError):
        fresh(*overrides.split())


def test_a_model_can_be_cast_to_bfloat16():
    options = [name.replace("/", "=") for name in built_in() if name.startswith("positions/")]
    for option in options:
        assert fresh(option).bfloat16()(sentence(4), sentence(3)).isfinite().all()
