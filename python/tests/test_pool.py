import gradkern
import gradkern.torch as gkt
import numpy as np
import pytest
import torch
from support import close, integers, normal, plain, same_with_autograd, with_gradients
from torch.nn import functional


def random_pool(seed, device, axes=None):
    rng = np.random.default_rng(seed)
    axes = axes or int(rng.integers(1, 4))
    kernel = integers(rng, 1, 4, axes)
    window = {
        "stride": integers(rng, 1, 3, axes),
        "padding": [int(rng.integers(size // 2 + 1)) for size in kernel],
        "dilation": integers(rng, 1, 2, axes),
        "ceil_mode": bool(rng.integers(2)),
    }
    x = normal(rng, *integers(rng, 1, 5, 2), *integers(rng, 7, 12, axes), device=device)
    return x, kernel, window, getattr(functional, f"max_pool{axes}d")


@pytest.mark.parametrize("seed", range(16))
@pytest.mark.parametrize(("name", "axes"), [("max_pool", None), ("maxpool3d", 3)])
def test_each_pass_matches_pytorch(name, axes, seed, device):
    x, kernel, window, peer = random_pool(seed, device, axes)
    y, dy, (dx,) = with_gradients(lambda x: peer(x, kernel, **window), [x])
    indices = peer(x, kernel, **window, return_indices=True)[1]
    forward, backward = getattr(gradkern, name), getattr(gradkern, f"{name}_backward")
    x, dy = plain(x), plain(dy)
    assert gradkern.max_pool_shape(x.shape, kernel, **window) == y.shape
    close(forward(x, kernel, **window), y)
    close(forward(x, kernel, **window, return_indices=True), (y, indices))
    close(backward(dy, x, kernel, **window), dx)
    close(backward(dy, x.shape, kernel, indices=plain(indices), **window), dx)


@pytest.mark.parametrize("seed", range(16, 40))
def test_autograd_matches_pytorch(seed, device):
    x, kernel, window, peer = random_pool(seed, device)
    same_with_autograd(
        lambda x: gkt.max_pool(x, kernel, **window), lambda x: peer(x, kernel, **window), [x]
    )
    traced = torch.ops.gradkern.max_pool(x.to("meta"), kernel, *window.values())
    assert traced.shape == peer(x, kernel, **window).shape


def test_ties_and_nan_go_where_pytorch_sends_them(device):
    x = torch.zeros(1, 2, 4, 4, device=device)
    x[0, 1, 1, 1] = torch.nan
    ours = gkt.max_pool(x, 2, return_indices=True)
    peer = functional.max_pool2d(x, 2, return_indices=True)
    torch.testing.assert_close(ours, peer, equal_nan=True)
