import pytest
import torch
import torch.nn.functional as F

from headcount.model.linear import SMALLEST_PRODUCT, linear


@pytest.mark.parametrize(("inputs", "outputs"), [(64, 200), (200, 64)])
@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("contiguous", [True, False])
def test_large_float32_products_and_two_orders_of_gradients_match_torch(inputs, outputs, bias, contiguous):
    torch.manual_seed(0)
    x = torch.randn(9, 31, inputs) if contiguous else torch.randn(inputs, 31, 9).permute(2, 1, 0)
    tensors = [x, torch.randn(outputs, inputs) / 10, *([torch.randn(outputs)] if bias else [])]
    assert x.numel() * outputs >= SMALLEST_PRODUCT

    def results(function, dtype):
        leaves = [tensor.to(dtype).detach().requires_grad_() for tensor in tensors]
        y = function(*leaves)
        first = torch.autograd.grad(y.square().sum(), leaves, create_graph=True)
        return y, *first, *torch.autograd.grad(sum(grad.sum() for grad in first), leaves)

    for ours, expected in zip(results(linear, torch.float32), results(F.linear, torch.float64), strict=True):
        assert (ours - expected).norm() < 1e-5 * expected.norm()
