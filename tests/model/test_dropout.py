import math

import pytest
import torch

from headcount.model.dropout import Dropout, dropout

COUNT = 2_000_001


@pytest.mark.parametrize("rate", [0.001, 0.1, 0.15, 0.3, 0.9])
def test_the_rate_is_the_configured_one(rate):
    torch.manual_seed(0)
    dropped = (dropout(torch.ones(COUNT), rate) == 0).double()
    # Each of the four values that share a random word on its own, as a short word would spoil only one.
    for lane in (dropped, *(dropped[start::4] for start in range(4))):
        assert abs(lane.mean() - rate) < 4 * math.sqrt(rate * (1 - rate) / len(lane))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("rate", [0.1, 0.3])
def test_kept_values_are_scaled_without_bias(dtype, rate):
    torch.manual_seed(0)
    x = (torch.rand(COUNT) + 1).to(dtype).requires_grad_()
    y = dropout(x, rate)
    kept = y != 0
    assert y[kept].double().sum().item() / x[kept].double().sum().item() == pytest.approx(1 / (1 - rate), rel=3e-4)
    y.backward(x.detach())
    assert torch.equal(x.grad, y)


def test_neighbours_are_independent():
    torch.manual_seed(0)
    mask = dropout(torch.ones(COUNT), 0.3)
    for shift in (1, 2, 3, 4):
        assert abs(torch.corrcoef(torch.stack([mask[shift:], mask[:-shift]]))[0, 1]) < 4 / math.sqrt(COUNT)


def test_nothing_is_dropped_in_eval_mode():
    x = torch.randn(100)
    assert torch.equal(Dropout(0.5).eval()(x), x)
