"""Every model option in conf/, pairwise, against the contracts; and variants that must fail them."""

import itertools
import random
import re

import pytest
import torch

from headcount.assembly import build_model
from headcount.config.compose import compose
from headcount.config.variants import built_in
from headcount.contracts.checks import check_contracts
from headcount.errors import UserError
from headcount.locations import CONF

SMALL = ["model=micro", "model.d_model=12", "model.d_ff=10", "model.heads=2"]


def options(group):
    return sorted(file.stem for file in (CONF / group).glob("*.yaml"))


GROUPS = sorted(
    {name.partition("/")[0] for name, target in built_in().items() if target.startswith("headcount.model.")}
)
AXES = {group: [f"{group}={option}" for option in options(group)] for group in GROUPS} | {
    "heads": ["", "model.heads=1", "model.heads=3 model.d_k=6 model.d_v=5"],
    "key/value heads": ["", "model.kv_heads=1"],
    "site sizes": [
        "",
        "model.encoder.heads=6 model.encoder.kv_heads=2 model.decoder.d_k=2 model.decoder.d_v=3",
        "model.decoder.heads=6 model.decoder.kv_heads=3 model.encoder.d_k=4 model.encoder.d_v=7",
        "model.cross.heads=6 model.cross.kv_heads=2 model.cross.d_k=3 model.cross.d_v=2",
    ],
    **{
        f"{site} score": ["", *(f"attention@model.{site}.score={option}" for option in options("attention"))]
        for site in ("encoder", "decoder", "cross")
    },
}
NO_SELF_ATTENTION = re.compile("mixer=(convolution|lstm)")
NEEDS_SELF_ATTENTION = re.compile(r"positions=(rotary|alibi|relative)|model\.(en|de)coder\.")


def is_idle(choices):
    text = " ".join(value for _, value in choices)
    return bool(NO_SELF_ATTENTION.search(text) and NEEDS_SELF_ATTENTION.search(text))


def pairs_of(choices):
    return {frozenset(pair) for pair in itertools.combinations(choices, 2) if pair[0][0] != pair[1][0]}


PAIRS = pairs_of([(axis, value) for axis, values in AXES.items() for value in values])


def covering_array():
    """Few rows that hold every meaningful pair of choices: each row takes greedily what is still uncovered."""
    generator, rows = random.Random(0), []
    uncovered = {pair for pair in PAIRS if not is_idle(pair)}
    while uncovered:
        row = min(map(sorted, uncovered))
        for axis in generator.sample(list(AXES), len(AXES)):
            if axis not in dict(row):
                allowed = [(axis, value) for value in AXES[axis] if not is_idle([*row, (axis, value)])]
                generator.shuffle(allowed)
                row.append(max(allowed, key=lambda new: sum(frozenset([new, old]) in uncovered for old in row)))
        uncovered -= pairs_of(row)
        rows.append(sorted(row))
    return rows


def overrides_of(choices):
    return [override for _, value in sorted(choices) for override in value.split()]


ROWS = covering_array()
each_row = pytest.mark.parametrize("row", ROWS, ids=lambda row: "-".join(dict(row)[group] for group in GROUPS))


def failures(overrides, folders=(), device="cpu"):
    outcomes = check_contracts(compose([*SMALL, *overrides], folders), device)
    return {name: failure for name, _, failure in outcomes if failure}


def test_the_rows_hold_every_pair_that_is_not_refused():
    assert {"attention", "positions", "norm", "mixer"} < set(GROUPS)
    assert set().union(*map(pairs_of, ROWS)) == {pair for pair in PAIRS if not is_idle(pair)}


@each_row
def test_options_keep_the_contracts(row):
    assert failures(overrides_of(row)) == {}


@pytest.mark.cuda
@each_row
def test_cuda_in_bf16_agrees_with_the_cpu(row):
    # Head sizes that are multiples of 8 reach the fused kernels.
    assert failures([*overrides_of(row), "model.d_model=48", "model.d_k=16", "model.d_v=16"], device="cuda") == {}


@pytest.mark.slow
@pytest.mark.parametrize("overrides", sorted(overrides_of(pair) for pair in PAIRS if is_idle(pair)), ids=" ".join)
def test_an_option_that_would_do_nothing_is_refused(overrides):
    # A site's score counts only where it differs from the shared one.
    shared = ["attention=dot"] if any(override.endswith("=scaled_dot") for override in overrides) else []
    with pytest.raises(UserError, match=r"does nothing with mixer=\w+, which has no self-attention"):
        build_model(compose([*SMALL, *shared, *overrides]), 10)


@pytest.mark.parametrize("size", options("model"))
def test_every_size_builds(size):
    config = compose([f"model={size}"])
    with torch.device("meta"):
        model = build_model(config, 10)
    assert len(model.encoder.layers) == config["model"]["layers"]
    assert len(model.decoder.layers) == (3 if size == "small" else len(model.encoder.layers))


FAULTY = '''
import torch
from headcount.model.attention import SelfAttention
from headcount.model.feed_forward import Relu
from headcount.model.scores import Score, ScaledDot


class Future(SelfAttention):
    """Adds the next token of the same sentence."""

    def forward(self, x, context):
        return super().forward(x, context) + x.roll(-1, 1) * (context.queries.positions_BL.roll(-1, 1) > 0)[..., None]


class BatchNeighbour(Relu):
    def forward(self, x):
        return super().forward(x) + 1e-6 * x.roll(1, 0)


class RowNeighbour(SelfAttention):
    """Adds the token before, which for a first token is another sentence's."""

    def forward(self, x, context):
        before = 0 if self.site.causal else torch.nn.functional.pad(x, (0, 0, 1, -1))
        return super().forward(x, context) + before


class BatchStatistics(Relu):
    def forward(self, x):
        return super().forward(x - x.mean(0) + x[:1] if self.training else x)


class GradientLeak(Relu):
    def forward(self, x):
        return super().forward(x) + (x.roll(1, 0) - x.roll(1, 0).detach())


class Forgetful(SelfAttention):
    def forward(self, x, context):
        out = super().forward(x, context)
        if context.cache is not None:
            context.cache.slots[self, "values"] *= 0.999
        return out


class NotReordered(SelfAttention):
    """Keeps a running sum where the search cannot reorder it."""

    def forward(self, x, context):
        total = context.visible_BLS.to(x.dtype) @ x if context.cache is None else x
        if context.cache is not None:
            before = self.total if context.keys.ids_BL.size(1) > 1 else 0 * x
            self.total = total = x + before[: len(x)]
        return super().forward(x, context) + 0.1 * total


class WrongShortcut(ScaledDot):
    def attend(self, q, k, v, bias, rate):
        return super().attend(q * 1.001, k, v, bias, rate)


class WrongGradient(ScaledDot):
    def attend(self, q, k, v, bias, rate):
        return super().attend(q, k.detach(), v, bias, rate)


class DividesByLength(SelfAttention):
    def forward(self, x, context):
        real = context.queries.real_BL.sum(1)[:, None, None]
        return super().forward(x, context) * (real / real)


class OnlyWide(Relu):
    def forward(self, x):
        return super().forward(x) + ((x + 1000) - 1000) * 10


class Crashes(Score):
    def forward(self, q, k):
        return q @ k


class OwnDropout(Relu):
    def __init__(self, d_model, d_ff, rate):
        super().__init__(d_model, d_ff, 0.5)


class Unbuildable(Score):
    def __init__(self, heads):
        pass
'''


@pytest.fixture(scope="module")
def faulty(tmp_path_factory):
    folder = tmp_path_factory.mktemp("faulty")
    (folder / "faulty_variants.py").write_text(FAULTY)
    return folder


@pytest.mark.parametrize(
    ("group", "name", "broken"),
    [
        ("mixer", "Future", {"causal", "cached"}),
        ("activation", "BatchNeighbour", {"isolated", "causal", "cached"}),
        ("mixer", "RowNeighbour", {"isolated"}),
        ("activation", "BatchStatistics", {"isolated", "causal"}),
        ("activation", "GradientLeak", {"isolated"}),
        ("mixer", "Forgetful", {"cached"}),
        ("mixer", "NotReordered", {"cached"}),
        ("attention", "WrongShortcut", {"formula"}),
        ("attention", "WrongGradient", {"formula"}),
        ("mixer", "DividesByLength", {"finite"}),
        ("activation", "OnlyWide", {"bf16"}),
        ("activation", "OwnDropout", set()),
    ],
)
def test_a_faulty_variant_breaks_the_contracts_that_it_should(faulty, group, name, broken):
    found = failures([f"{group}._target_=faulty_variants.{name}"], [faulty])
    assert set(found) == broken
    assert not any("Error" in failure for failure in found.values())


def test_the_command_says_what_holds_and_what_does_not(faulty, capsys):
    from headcount.cli.main import dispatch

    def check(*overrides):
        return dispatch(["check", *SMALL, *overrides, "--config-dir", str(faulty)]), capsys.readouterr().out

    code, out = check("positions=rotary")
    assert (code, [line.split()[0] for line in out.splitlines()]) == (0, ["ok"] * 6)
    code, out = check("mixer._target_=faulty_variants.Forgetful")
    assert code == 1
    assert re.search(r"FAILED cached .*\n +step 2 of cached decoding differs", out)
    code, out = check("attention._target_=faulty_variants.Crashes")
    assert code == 1
    assert re.search(r"faulty_variants.py, line \d+: RuntimeError", out)
    with pytest.raises(UserError, match=r"cannot be built: .*TypeError"):
        check("attention._target_=faulty_variants.Unbuildable")
    with pytest.raises(UserError, match="positions=rotary does nothing with mixer=lstm"):
        check("positions=rotary", "mixer=lstm")
