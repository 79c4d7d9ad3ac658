"""Average pooling and resampling, on arrays and with autograd."""

import gradkern
import gradkern.torch as gkt
import numpy as np
import pytest
import torch
from norm_cases import channels_last
from support import close, integers, normal, plain, same_with_autograd, saved_by, with_gradients
from torch.nn import functional

LINEAR = {1: "linear", 2: "bilinear", 3: "trilinear"}


def random_input(seed, device):
    rng, axes = np.random.default_rng(seed), seed % 3 + 1
    return (
        rng,
        axes,
        normal(rng, *integers(rng, 1, 5, 2), *integers(rng, 4, 9, axes), device=device),
    )


@pytest.mark.parametrize("seed", range(12))
def test_average_pooling_matches_pytorch(seed, device):
    rng, axes, x = random_input(seed, device)
    kernel = integers(rng, 1, 4, axes)
    window = {
        "stride": integers(rng, 1, 3, axes),
        "padding": [int(rng.integers(size // 2 + 1)) for size in kernel],
        "ceil_mode": bool(rng.integers(2)),
    }
    options = {**window, "count_include_pad": bool(rng.integers(2))}
    divisor = 3 if axes > 1 and seed > 8 else None

    def peer(x):
        extra = [] if divisor is None else [divisor]
        return getattr(functional, f"avg_pool{axes}d")(x, kernel, *options.values(), *extra)

    y, dy, (dx,) = with_gradients(peer, [x])
    assert gradkern.avg_pool_shape(x.shape, kernel, **window) == y.shape
    close(gradkern.avg_pool(plain(x), kernel, divisor=divisor, **options), y)
    close(gradkern.avg_pool_backward(plain(dy), x.shape, kernel, divisor=divisor, **options), dx)
    same_with_autograd(lambda x: gkt.avg_pool(x, kernel, *options.values(), divisor), peer, [x])
    traced = gkt.avg_pool(x.to("meta"), kernel, **options)
    assert traced.shape == y.shape


@pytest.mark.parametrize("seed", range(6))
def test_adaptive_pooling_matches_pytorch(seed, device):
    rng, axes, x = random_input(seed, device)
    size = 1 if seed < 3 else integers(rng, 2, 11, axes)
    peer = getattr(functional, f"adaptive_avg_pool{axes}d")
    y, dy, (dx,) = with_gradients(lambda x: peer(x, size), [x])
    close(gradkern.adaptive_avg_pool(plain(x), size), y)
    close(gradkern.adaptive_avg_pool_backward(plain(dy), x.shape), dx)
    same_with_autograd(lambda x: gkt.adaptive_avg_pool(x, size), lambda x: peer(x, size), [x])


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("mode", ["nearest", "nearest-exact", "linear", "corners", "area"])
def test_resampling_matches_pytorch(mode, seed, device):
    rng, axes, x = random_input(seed, device)
    size, scale = (integers(rng, 2, 13, axes), None) if seed < 3 else (None, 2)
    corners = True if mode == "corners" else None
    params = (size, scale, LINEAR[axes] if mode in ("linear", "corners") else mode, corners)
    y, dy, (dx,) = with_gradients(lambda x: functional.interpolate(x, *params), [x])
    close(with_gradients(lambda x: gkt.interpolate(x, *params), [x], dy), (y, dy, (dx,)))
    if mode != "area":
        ours = {"scale": scale, "align_corners": corners}
        ours["mode"] = "linear" if corners else mode.replace("-", "_")
        close(gradkern.resample(plain(x), size, **ours), y)
        close(gradkern.resample_backward(plain(dy), x.shape, **ours), dx)


@pytest.mark.parametrize("recompute", [None, True])
def test_a_factor_is_used_as_it_is_unless_it_is_recomputed(recompute, device):
    x = torch.randn(2, 3, 5, 7, device=device).double()
    params = (None, (1.7, 0.6), "bilinear", False, recompute)
    assert gradkern.resample_shape(x.shape, (1.7, 0.6)) == (2, 3, 8, 4)
    same_with_autograd(
        lambda x: gkt.interpolate(x, *params), lambda x: functional.interpolate(x, *params), [x]
    )


@pytest.mark.parametrize(
    "function",
    [
        lambda x: gkt.avg_pool(x, 2),
        lambda x: gkt.adaptive_avg_pool(x, 1),
        lambda x: gkt.adaptive_avg_pool(x, (None, 2, 3)),
        lambda x: gkt.interpolate(x, scale_factor=2, mode="trilinear"),
    ],
)
def test_both_passes_keep_the_layout_and_save_nothing(function, device):
    first = torch.randn(2, 3, 4, 4, 4, device=device).double()
    expected = torch.autograd.grad(function(first.requires_grad_()).sum(), first)[0]
    x = channels_last(first)
    y = function(x)
    (dx,) = torch.autograd.grad(y.sum(), x)
    close(dx, expected)
    assert y.is_contiguous(memory_format=torch.channels_last_3d)
    assert (dx.stride(), expected.stride()) == (x.stride(), first.stride())
    assert saved_by(function, x) == []


X = torch.ones(1, 2, 4, 4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gradkern.resample(X), "neither size nor scale"),
        (lambda: gradkern.resample(X, (2, 2, 2)), "one for each of 2 spatial axes"),
        (lambda: gradkern.resample(X, 2, mode="cubic"), "'nearest_exact' or 'linear'"),
        (lambda: gradkern.adaptive_avg_pool(X[0, 0], 1), r"adaptive_avg_pool: x is \[4, 4\]"),
        (lambda: gradkern.avg_pool(X, 2, divisor=0), "divisor is 0"),
        (lambda: gkt.avg_pool(X, 5), "at least one cell"),
        (lambda: gkt.avg_pool(X, 2, padding=2), "at most half"),
        (lambda: gkt.interpolate(X, 2, 2.0), "exactly one of"),
        (lambda: gkt.interpolate(X, 2, mode="bicubic"), "mode is 'bicubic'"),
        (lambda: gkt.interpolate(X, 2, mode="bilinear", antialias=True), "with antialias"),
        (lambda: gkt.interpolate(X, 2, align_corners=False), "align_corners is set"),
    ],
)
def test_bad_input_is_refused_with_its_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("size", [np.array([2, 2]), torch.tensor([2, 2])], ids=["numpy", "torch"])
@pytest.mark.parametrize("name", ["max_pool", "avg_pool", "adaptive_avg_pool", "interpolate"])
def test_an_array_is_no_size_but_its_elements_are(name, size):
    pool = getattr(gkt, name)
    with pytest.raises(TypeError, match=f"{name}: .*size is an array.*tolist"):
        pool(X, size)
    close(pool(X, size[0]), pool(X, size.tolist()), 0)
