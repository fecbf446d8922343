"""`headcount.MultiheadAttention`, with torch's as the specification."""

import copy
import pickle
import random
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

from headcount import MultiheadAttention
from headcount.model.scores import FUSED_CPU_KEYS, Score

pytestmark = [
    pytest.mark.filterwarnings("ignore:Support for mismatched"),
    pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors"),
]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def scrambled(module):
    """Biases start at zero, where a misplaced one would not show."""
    with torch.no_grad():
        for weight in module.parameters():
            weight.normal_(std=0.4)
    return module


def twins(*arguments, **settings):
    theirs = scrambled(nn.MultiheadAttention(*arguments, **settings))
    ours = MultiheadAttention(*arguments, **settings)
    ours.load_state_dict(theirs.state_dict())
    return theirs, ours


def random_case(seed):
    """A constructor's arguments, a mode, and a valid call."""
    pick = random.Random(seed).choice
    torch.manual_seed(seed)

    def flip():
        return pick([False, True])

    H, B, L, batched, dtype = pick([1, 2, 3, 4]), pick([1, 2, 3]), pick([1, 2, 5]), pick([1, 1, 0]), torch.float64
    E, sharing, training = H * pick([1, 2, 4]), pick(["all", "all", "key and value", "none"]), flip()
    kdim = pick([None, E] if sharing == "all" else [None, E, 3])
    settings = {
        "embed_dim": E,
        "num_heads": H,
        "dropout": pick([0.0, 0.0, 0.0, 1.0]) if training else pick([0.0, 0.5]),
        "bias": pick([True, True, False]),
        "add_bias_kv": pick([False, False, True]),
        "add_zero_attn": pick([False, False, True]),
        "kdim": kdim,
        "vdim": pick([None, E, 5]) if sharing == "none" else kdim,
        "batch_first": flip(),
        "dtype": dtype,
    }
    S = L if sharing == "all" else pick([1, 2, 4, 5, 7, FUSED_CPU_KEYS + 1])

    def sequence(length, width):
        leading = ((B, length) if settings["batch_first"] else (length, B)) if batched else (length,)
        return torch.randn(*leading, width or E, dtype=dtype, requires_grad=True)

    def mask(*shape):
        blocked = torch.rand(shape) < 0.4
        blocked[..., 0] = False  # torch gives NaN for a fully masked row
        return blocked if flip() else torch.randn(shape, dtype=dtype).masked_fill(blocked, -torch.inf).requires_grad_()

    query = sequence(L, E)
    key = query if sharing == "all" else sequence(S, kdim)
    call = {"query": query, "key": key, "value": sequence(S, settings["vdim"]) if sharing == "none" else key}
    call |= {"need_weights": flip(), "average_attn_weights": flip()}
    if flip():
        call["key_padding_mask"] = mask(B, S) if batched else mask(S)
    kind = pick(["none", "shared", "per head", "causal"])
    if kind == "causal":
        future = torch.ones(L, S, dtype=torch.bool).triu(1)
        call["attn_mask"] = future if flip() else torch.zeros(L, S, dtype=dtype).masked_fill(future, -torch.inf)
        call["is_causal"] = pick([True, True, False])
    elif kind != "none":
        call["attn_mask"] = mask(L, S) if kind == "shared" else mask(H * (B if batched else 1), L, S)
    return settings, training, call


def results(module, call, gradients):
    with torch.set_grad_enabled(gradients):
        outputs = module(**call)
    if not gradients:
        return outputs
    leaves = [*(x for x in call.values() if torch.is_tensor(x) and x.requires_grad), *module.parameters()]
    loss = sum((x * torch.arange(x.numel()).view(x.shape).sin()).sum() for x in outputs if x is not None)
    return outputs, torch.autograd.grad(loss, leaves, materialize_grads=True)


@pytest.mark.parametrize("block", range(4))
def test_outputs_weights_and_gradients_are_torchs(block, monkeypatch):
    if block % 2:  # the paths that large inputs take
        monkeypatch.setattr("headcount.model.multihead.FEW_VALUES", 0)
    for seed in range(200 * block, 200 * (block + 1)):
        settings, training, call = random_case(seed)
        theirs, ours = (module.train(training) for module in twins(**settings))
        for gradients in (True, False):
            found, expected = results(ours, call, gradients), results(theirs, call, gradients)
            assert_close(found, expected, rtol=1e-9, atol=1e-9, msg=lambda text, seed=seed: f"seed {seed}: {text}")


def spoilt(call, seed):
    """The call with one argument changed, usually into something wrong."""
    pick = random.Random(-seed).choice
    name = pick([name for name, value in call.items() if torch.is_tensor(value)])
    x = call[name].detach()
    dim = pick(range(x.dim()))
    changes = [
        {name: x.repeat_interleave(7, dim)},
        {name: x.narrow(dim, 0, 1)},
        {name: x.select(dim, 0)},
        {name: x[None, None, None]},
        {name: x.transpose(0, -1).contiguous()},
        {name: x.long()},
        {name: x.half()},
        {name: x.float()},
        {"attn_mask": None, "is_causal": True},
    ]
    return call | pick(changes)


def refusal(module, call):
    try:
        module(**call)
    except (AssertionError, RuntimeError, IndexError) as error:
        return type(error)
    return None


def test_it_rejects_what_torch_rejects_and_no_more():
    refused = 0
    for seed in range(1500):
        settings, _, call = random_case(seed)
        (theirs, ours), call = twins(**settings), spoilt(call, seed)
        expected, found = refusal(theirs, call), refusal(ours, call)
        assert found is expected or (found and expected is IndexError), f"seed {seed}"
        refused += bool(expected)
    assert 700 < refused < 1400


@pytest.mark.parametrize("sizes", [(0, 1), (4, 0), (-4, 2), (6, 4)])
def test_the_constructor_rejects_what_torchs_does(sizes):
    with pytest.raises((ValueError, AssertionError)) as theirs:
        nn.MultiheadAttention(*sizes)
    with pytest.raises(theirs.type):
        MultiheadAttention(*sizes)


@pytest.mark.parametrize("settings", [{"head_dim": 0}, {"score": "cosine"}, {"head_dim": 3, "out_proj": False}])
def test_wrong_additions_are_refused(settings):
    with pytest.raises(ValueError, match=r"above 0|choose from|must span"):
        MultiheadAttention(8, 2, **settings)


@pytest.mark.parametrize("need_weights", [False, True])
@pytest.mark.parametrize(("B", "L", "S"), [(0, 2, 3), (2, 0, 3), (2, 3, 0)])
def test_empty_inputs(B, L, S, need_weights):
    theirs, ours = twins(8, 2)
    query, key = torch.randn(L, B, 8), torch.randn(S, B, 8)
    assert_close(ours(query, key, key, need_weights=need_weights), theirs(query, key, key, need_weights=need_weights))


def test_a_seed_gives_torchs_weights_and_state_dicts_load_both_ways():
    for seed in range(40):
        settings, modules = random_case(seed)[0], []
        for kind in (nn.MultiheadAttention, MultiheadAttention):
            torch.manual_seed(seed)
            modules.append(kind(*list(settings.values())[:-1], None, settings["dtype"]))
        theirs, ours = modules
        assert list(ours.state_dict()) == list(theirs.state_dict())
        assert_close(ours.state_dict(), theirs.state_dict(), rtol=0, atol=0)
        theirs.load_state_dict(scrambled(ours).state_dict())
        assert_close(theirs.state_dict(), ours.state_dict())


@pytest.mark.parametrize("need_weights", [False, True])
def test_dropout_falls_on_the_weights(need_weights):
    module = MultiheadAttention(50, 1, 0.25, bias=False, batch_first=True, out_proj=False)
    with torch.no_grad():  # uniform weights over one-hot values, so that the output is the weights
        module.in_proj_weight.zero_()[100:] = torch.eye(50)
    x = torch.eye(50).expand(40, -1, -1)
    output, weights = module(x, x, x, need_weights=need_weights)
    assert (output == 0).float().mean().item() == pytest.approx(0.25, abs=0.01)
    assert_close(output[output > 0].unique(), torch.tensor([1 / 50 / 0.75]))
    assert weights is None or torch.equal(weights, output)


@pytest.mark.parametrize("need_weights", [False, True])
@pytest.mark.parametrize("score", ["scaled_dot", "additive"])
def test_a_fully_masked_query_attends_to_nothing(score, need_weights):
    module, x = scrambled(MultiheadAttention(8, 2, batch_first=True, score=score)), torch.randn(2, 3, 8)
    padding, mask = torch.tensor([[False, False, True], [True] * 3]), torch.zeros(3, 3, dtype=torch.bool)
    mask[0, :2] = True  # only the two masks together leave this query nothing
    output, weights = module(x.requires_grad_(), x, x, padding, need_weights, mask)
    assert_close(torch.cat([output[0, :1], output[1]]), module.out_proj.bias.expand(4, -1))
    assert_close(output[0, 1:], module(x[0, 1:], x[0, :2], x[0, :2])[0])
    if need_weights:
        assert_close(weights.sum(-1), torch.tensor([[0.0, 1, 1], [0, 0, 0]]))
    assert all(each.isfinite().all() for each in torch.autograd.grad(output.sum(), [x, *module.parameters()]))
    with torch.no_grad():
        assert_close(module.eval()(x, x, x, padding, need_weights, mask)[0], output)


@pytest.mark.parametrize("shape", [(3, 2, 4, 5), (1, 2, 4, 5), (3, 1, 4, 5), (3, 1, 1, 5)])
def test_a_4d_mask_is_torchs_3d_one(shape):
    (theirs, ours), mask = twins(8, 2), torch.randn(shape)
    query, key, flat = torch.randn(4, 3, 8), torch.randn(5, 3, 8), mask.expand(3, 2, 4, 5).flatten(0, 1)
    assert_close(ours(query, key, key, attn_mask=mask), theirs(query, key, key, attn_mask=flat))
    with pytest.raises(RuntimeError, match="attn_mask is"):
        ours(query, key, key, attn_mask=mask.mT)


class Distance(Score):
    def forward(self, q, k):
        return -(q[:, :, :, None] - k[:, :, None]).square().sum(-1)


@pytest.mark.parametrize("need_weights", [False, True])
@pytest.mark.parametrize("score", ["scaled_dot", "dot", "additive", Distance])
def test_scores_with_a_free_head_size_follow_their_formulas(score, need_weights):
    module = scrambled(MultiheadAttention(7, 3, head_dim=5, score=score, dtype=torch.float64))
    x, future = torch.randn(4, 7, dtype=torch.float64), torch.ones(4, 4, dtype=torch.bool).triu(1)
    projected, heads = F.linear(x, module.in_proj_weight, module.in_proj_bias).view(4, 3, 3, 5), []
    for head in range(3):
        q, k, v = projected[:, :, head].unbind(1)
        logits = {"scaled_dot": q @ k.T / 5**0.5, "dot": q @ k.T, Distance: -(q[:, None] - k).square().sum(-1)}
        logits = torch.tanh(q[:, None] + k) @ module.score.v_HK[head] if score == "additive" else logits[score]
        heads.append(logits.masked_fill(future, -torch.inf).softmax(-1) @ v)
    expected = module.out_proj(torch.cat(heads, 1))
    found = module(x, x, x, need_weights=need_weights, attn_mask=future, is_causal=True)[0]
    assert_close(found, expected)
    assert_close(*(torch.autograd.grad(y.square().sum(), list(module.parameters())) for y in (found, expected)))


def test_the_vision_block():
    block, x = scrambled(MultiheadAttention.vision(10, heads=3, head_dim=4, dropout=0.5)), torch.randn(2, 600, 10)
    assert list(block.state_dict()) == ["in_proj_weight", "out_proj.weight", "out_proj.bias"]
    assert (block(x, x, x, need_weights=False)[0] == 0).float().mean().item() == pytest.approx(0.5, abs=0.02)
    q, k, v = (x @ block.in_proj_weight.T).view(2, 600, 3, 3, 4).permute(2, 0, 3, 1, 4)
    expected = block.out_proj(F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2))
    assert_close(block.eval()(x, x, x)[0], expected)

    single = MultiheadAttention.vision(10, heads=1, head_dim=10, dropout=0.5)
    assert list(single.state_dict()) == ["in_proj_weight"]
    assert single(x, x, x)[0].all()
    assert_close(single.eval()(x, x, x)[0], F.scaled_dot_product_attention(*(x @ single.in_proj_weight.T).chunk(3, -1)))


@pytest.mark.parametrize(
    "settings", [{}, {"score": "additive"}, {"score": "dot"}, {"head_dim": 3}, {"add_bias_kv": True}]
)
def test_torchs_fused_encoder_does_not_bypass_it(settings):
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, dropout=0.0, batch_first=True), 2)
    for layer in encoder.layers:
        layer.self_attn = scrambled(MultiheadAttention(8, 2, batch_first=True, **settings))
    x, padding = torch.randn(2, 5, 8), torch.arange(5) >= torch.tensor([[5], [3]])
    for module in (encoder, encoder.layers[0], pickle.loads(pickle.dumps(encoder)), copy.deepcopy(encoder)):
        for mask in (None, padding):  # with padding, the encoder passes a nested tensor
            expected = module.train()(x, src_key_padding_mask=mask)
            with torch.no_grad():
                assert_close(module.eval()(x, src_key_padding_mask=mask)[~padding], expected[~padding])


def test_nested_input_is_torchs():
    theirs, ours = (module.eval() for module in twins(8, 2, batch_first=True))
    x = torch.nested.nested_tensor([torch.randn(2, 8), torch.randn(4, 8)])
    with torch.no_grad():
        found, expected = ((y.unbind(), weights) for y, weights in (ours(x, x, x), theirs(x, x, x)))
    assert_close(found, expected)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_autocast_gives_torchs_types_and_nearly_its_values(device):
    for seed in range(60):
        settings, _, call = random_case(seed)
        modules = [module.to(device, torch.float32).eval() for module in twins(**settings)]
        for name, x in call.items():
            if torch.is_tensor(x):
                call[name] = x.detach().to(device, torch.float32 if x.is_floating_point() else None)
        with torch.autocast(device, torch.bfloat16):
            expected, found = (module(**call)[0] for module in modules)
        assert found.dtype == expected.dtype
        assert (found - expected).norm() <= 0.05 * expected.norm(), f"seed {seed}"


def test_it_is_one_graph_for_torch_compile():
    module, x = MultiheadAttention(8, 2), torch.randn(3, 2, 8)
    padding = torch.tensor([[False, False, True], [True] * 3])
    assert_close(torch.compile(module, backend="eager", fullgraph=True)(x, x, x, padding), module(x, x, x, padding))


def test_importing_it_loads_neither_lightning_nor_hydra():
    code = "import sys; from headcount import MultiheadAttention; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "torch" in loaded
    assert not {"lightning", "hydra", "omegaconf", "wandb"} & set(loaded)
