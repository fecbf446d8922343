from functools import partial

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


@pytest.mark.parametrize("threads", [1, 2, 3])
def test_under_autocast_results_are_bfloat16_and_gradients_keep_the_weights_type(threads, request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(threads)
    torch.manual_seed(0)
    leaves = [torch.randn(shape, requires_grad=True) for shape in ((8, 64, 96), (80, 96), (80,))]
    with torch.autocast("cpu", torch.bfloat16):
        y = linear(*leaves)
    expected, grad = F.linear(*leaves), torch.randn(8, 64, 80)
    assert y.dtype == torch.bfloat16
    pairs = zip(torch.autograd.grad(y.float(), leaves, grad), torch.autograd.grad(expected, leaves, grad), strict=True)
    for ours, theirs in ((y, expected), *pairs):
        assert (ours - theirs).norm() < 0.01 * theirs.norm()
