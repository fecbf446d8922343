import pytest
import torch
import torch.nn.functional as F

from headcount.model import loss


@pytest.mark.parametrize("smoothing", [0.0, 0.1])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-12), (torch.bfloat16, 0.01)])
def test_value_and_gradients_match_cross_entropy(smoothing, dtype, tolerance, monkeypatch):
    monkeypatch.setitem(loss.CHUNK_TOKENS, "cpu", 32)
    torch.manual_seed(0)
    states = torch.randn(5, 17, 16, dtype=torch.float64, requires_grad=True)
    output = (0.3 * torch.randn(50, 16, dtype=torch.float64) + 0.1).requires_grad_()
    labels, real = torch.randint(50, (5, 17)), torch.rand(5, 17) < 0.8
    expected = F.cross_entropy(states[real] @ output.T, labels[real], label_smoothing=smoothing, reduction="sum")
    found = loss.smoothed_loss(states, output, labels, real, smoothing, dtype)
    pairs = ([value, *torch.autograd.grad(0.5 * value, [states, output])] for value in (found, expected))
    for ours, theirs in zip(*pairs, strict=True):
        assert (ours - theirs).norm() <= tolerance * theirs.norm()


def test_token_losses_are_unsmoothed_and_survive_large_logits():
    states, output = torch.tensor([[[1.0], [200.0]]]), torch.tensor([[1.0], [0.0]])
    found = loss.token_losses(states, output, torch.tensor([[0, 1]]))
    torch.testing.assert_close(found, torch.tensor([[0.313262, 200.0]]))
