import copy

import pytest
import torch

from headcount.assembly import build_model
from headcount.config.compose import compose
from headcount.config.variants import factory
from headcount.training.schedules import InverseSqrt, Linear


def test_muon_steps_as_torchs_muon_and_adamw_do():
    torch.manual_seed(0)
    config = compose(["model=micro", "optimizer=muon", "optimizer.lr=0.01", "optimizer.weight_decay=0.5"])
    ours = build_model(config, 50)
    start, theirs = copy.deepcopy(ours), copy.deepcopy(ours)
    matrices = [p for name, p in theirs.named_parameters() if p.dim() == 2 and "layers" in name]
    rest = [{"params": [theirs.embeddings.output], "weight_decay": 0.5}]
    rest.append({"params": [p for p in theirs.parameters() if p.dim() == 1], "weight_decay": 0})
    momentum = config["optimizer"]["momentum"]
    optimizers = [
        factory(config["optimizer"])(ours),
        torch.optim.Muon(matrices, 0.01, 0.5, momentum, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(rest, 0.01, tuple(config["optimizer"]["betas"]), 1e-9),
    ]
    for _ in range(3):
        for a, b in zip(ours.parameters(), theirs.parameters(), strict=True):
            a.grad = torch.randn_like(a)
            b.grad = a.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    for (name, a), b, before in zip(ours.named_parameters(), theirs.parameters(), start.parameters(), strict=True):
        # torch orthogonalises in bfloat16, which is the only difference where this processor does not.
        tolerance = 0.04 if a.dim() == 2 and "layers" in name else 1e-4
        assert (a - b).norm() <= tolerance * (b - before).norm(), name


def test_the_paper_recipe_follows_equation_3():
    config = compose(["recipe=paper"])
    schedule = factory(config["schedule"])(config["trainer"]["max_steps"])
    for step in (1, 100, 3999, 4000, 4001, 100_000):
        expected = 512**-0.5 * min(step**-0.5, step * 4000**-1.5)
        assert config["optimizer"]["lr"] * schedule(step) == pytest.approx(expected)


@pytest.mark.parametrize("kind", [InverseSqrt, Linear])
def test_schedules_scale_with_the_budget(kind):
    assert kind(1000, 0.1)(50) == kind(100, 0.1)(5) == 0.5
    assert kind(1000, 0.1)(600) == pytest.approx(kind(100, 0.1)(60), abs=0.01)
    assert kind(1000, 0)(1) == pytest.approx(1, abs=0.001)
    assert 0 < kind(1, 0.1)(1) <= 1
