import gradkern
import gradkern.torch as gkt
import numpy as np
import pytest
import torch
from support import close, integers, normal, plain, same_with_autograd, with_gradients


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
def test_both_passes_and_autograd_match_pytorch(name, seed, device):
    rng = np.random.default_rng(seed)
    x = normal(rng, *integers(rng, 1, 20, rng.integers(1, 5)), device=device)
    axis, scale = int(rng.integers(-x.dim(), x.dim())), rng.uniform(0.1, 3)

    def peer(x):
        return getattr(torch, name)(scale * x, axis)

    y, dy, (dx,) = with_gradients(peer, [x])
    close(getattr(gradkern, name)(plain(x), axis, scale=scale), y)
    close(getattr(gradkern, f"{name}_backward")(plain(dy), plain(y), axis, scale=scale), dx)
    same_with_autograd(lambda x: getattr(gkt, name)(x, axis, scale=scale), peer, [x])


def test_a_masked_row_is_nan_or_on_request_zero(device):
    x = torch.full((3,), -torch.inf, device=device)
    assert gkt.softmax(x).isnan().all()
    assert gkt.softmax(x, zero_masked_rows=True).tolist() == [0, 0, 0]


def test_a_tensor_without_axes_is_one_row(device):
    same_with_autograd(gkt.softmax, lambda x: x.softmax(-1), [torch.tensor(2.0, device=device)])


@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
def test_a_masked_row_has_a_second_derivative_of_zero(name, device):
    x = torch.tensor([[-torch.inf] * 3, [1, 2, 3]], dtype=torch.float64, device=device)
    dy = torch.randn_like(x).requires_grad_()
    y = getattr(gkt, name)(x.requires_grad_(), zero_masked_rows=True)
    (dx,) = torch.autograd.grad(y, x, dy, create_graph=True)
    for second in torch.autograd.grad(dx, (x, dy), torch.randn_like(x)):
        assert second[0].tolist() == [0, 0, 0]
        assert second[1].all()


@pytest.mark.parametrize(
    ("dtype", "logits"),
    [
        (torch.float32, [0, -88, -95, -102]),
        (torch.float64, [0, -709, -720, -744]),
        (torch.bfloat16, [0, -88, -90, -92]),
        (torch.float16, [0, -10, -12, -16]),
    ],
)
def test_subnormal_results_are_kept(dtype, logits, device):
    x = torch.tensor(logits, dtype=dtype, device=device)
    info = torch.finfo(dtype)
    exact, step = x.double().exp(), info.smallest_normal * info.eps
    y = gkt.softmax(x)
    assert (y > 0).all()
    torch.testing.assert_close(y.double(), exact / exact.sum(), rtol=4 * info.eps, atol=step)
    dx = gradkern.log_softmax_backward((x == 0).to(dtype), x)
    torch.testing.assert_close(-dx[1:].double(), exact[1:], rtol=4 * info.eps, atol=step)
