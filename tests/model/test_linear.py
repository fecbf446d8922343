from functools import partial

import pytest
import torch
import torch.nn.functional as F

from headcount.model.linear import HAS_ONEDNN, SMALLEST_PRODUCT, linear, weight_gradient


@pytest.fixture(params=["torch", "oneDNN"])
def float32_kernels(request, monkeypatch):
    """Both, whichever this processor would get."""
    if request.param == "oneDNN" and not HAS_ONEDNN:
        pytest.skip("needs oneDNN")
    monkeypatch.setattr("headcount.model.linear.ONEDNN_DTYPES", {torch.float32} if request.param == "oneDNN" else set())


@pytest.mark.usefixtures("float32_kernels")
@pytest.mark.parametrize(("inputs", "outputs"), [(64, 200), (200, 64)])
def test_the_weight_gradient_is_the_transposed_product(inputs, outputs):
    torch.manual_seed(0)
    grad, x = torch.randn(300, outputs), torch.randn(300, inputs)
    torch.testing.assert_close(weight_gradient(grad, x), (grad.double().T @ x.double()).float(), rtol=0, atol=1e-4)


@pytest.mark.usefixtures("float32_kernels")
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
