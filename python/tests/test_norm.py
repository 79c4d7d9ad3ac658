"""The norms and the activations on arrays."""

import gradkern
import numpy as np
import pytest
import torch
from norm_cases import (
    ACTIVATIONS,
    GROUPS,
    NORMS,
    channels_last,
    moments_of,
    peer_of,
    random_operands,
)
from support import close, normal, plain, with_gradients
from torch.nn import functional


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", NORMS)
def test_both_passes_match_pytorch(name, seed, device):
    rng = np.random.default_rng([seed, NORMS.index(name)])
    activation, operands = [None, "leaky_relu", "gelu"][seed], random_operands(rng, device)
    y, dy, gradients = with_gradients(peer_of(name, activation), operands)
    x, scale, shift, residual = map(plain, operands)
    terms = [GROUPS, scale, shift] if name == "group_norm" else [scale, shift]
    params = {"residual": residual, "activation": activation}
    ours, moments = getattr(gradkern, name)(x, *terms, return_moments=True, **params)
    close(ours, y)
    backward = getattr(gradkern, f"{name}_backward")
    close(backward(plain(dy), x, moments, *terms, **params), gradients)
    only_shift = backward(plain(dy), x, moments, *terms, wanted=(0, 0, 1, 0), **params)
    close(only_shift, (None, None, gradients[2], None))


@pytest.mark.parametrize("activation", ACTIVATIONS, ids=str)
def test_an_activation_matches_pytorch(activation, device):
    rng = np.random.default_rng(0)
    x, residual = (3 * normal(rng, 5, 3, 7, device=device) for _ in range(2))
    y, dy, (dx,) = with_gradients(lambda x: ACTIVATIONS[activation](x + residual), [x])
    x, residual, dy = map(plain, (x, residual, dy))
    close(gradkern.activate(x, activation, residual=residual), y)
    close(gradkern.activate_backward(dy, x, activation, residual=residual), dx)


@pytest.mark.parametrize(("norm", "groups"), [("instance", 6), ("batch", None), (3, 3)])
def test_the_two_halves_make_a_norm(norm, groups, device):
    x, scale = (torch.randn(shape, device=device).double() for shape in ((2, 6, 5, 4), 6))
    moments = gradkern.measure_moments(plain(x), norm)
    close(moments, moments_of(x, groups))
    if groups is None:
        y = functional.batch_norm(x, None, None, scale, training=True, eps=0.1)
    else:
        y = functional.group_norm(x, groups, scale, eps=0.1)
    close(gradkern.normalize(plain(x), moments, plain(scale), eps=0.1, activation="relu"), y.relu())


@pytest.mark.parametrize("name", ["batch_norm", "instance_norm"])
def test_training_updates_the_running_statistics_and_evaluation_reads_them(name, device):
    x = normal(np.random.default_rng(0), 3, 4, 5, device=device)
    theirs = [torch.rand(4, device=device).double() for _ in range(2)]
    ours = {"running_mean": theirs[0].clone(), "running_variance": theirs[1].clone()}
    for training in (True, False):
        y, dy, (dx,) = with_gradients(
            lambda x, mode=training: getattr(functional, name)(x, *theirs, None, None, mode, 0.3),
            [x],
        )
        close(getattr(gradkern, name)(x, training=training, momentum=0.3, **ours), y)
        close(list(ours.values()), theirs)
        assert [values._version for values in ours.values()] == [1, 1]
    gradients = getattr(gradkern, f"{name}_backward")(dy, x, None, training=False, **ours)
    close(gradients, (dx, None, None, None))


def test_a_16_bit_array_takes_float32_terms_and_their_gradients_follow():
    x, scale = np.random.default_rng(0).standard_normal((2, 4, 9)).astype("f2"), np.ones(4, "f4")
    y, moments = gradkern.instance_norm(x, scale, scale.astype("f2"), return_moments=True)
    gradients = gradkern.instance_norm_backward(y, x, moments, scale, scale.astype("f2"))
    assert [a.dtype for a in (y, moments, *gradients[:3])] == ["f2", "f8", "f2", "f4", "f2"]
    np.testing.assert_allclose(y, gradkern.instance_norm(x.astype("f8")) + 1, atol=2e-3)


def test_a_result_keeps_the_layout_or_takes_the_input_s_place():
    x = channels_last(torch.randn(2, 4, 3, 5)).numpy()
    y = gradkern.group_norm(x, 2)
    assert y.strides == x.strides
    assert gradkern.group_norm(x, 2, out=x) is x
    np.testing.assert_array_equal(x, y)


X, ONES = np.ones((2, 4, 3)), np.ones(4)


@pytest.mark.parametrize(
    ("params", "error", "message"),
    [
        ({"x": X[:1, :, :1]}, ValueError, "batch_norm: .* one cell"),
        ({"x": X[0, 0]}, ValueError, r"x is \[3\], but must be \[N, C\]"),
        ({"scale": ONES[:3]}, ValueError, r"scale is \[3\]"),
        ({"scale": ONES.astype("f4")}, TypeError, "scale is float32, but must be float64"),
        ({"x": X.astype("f2")}, TypeError, "float64, but must be float16 or float32"),
        ({"residual": X[:1]}, ValueError, r"residual is \[1, 4, 3\]"),
        ({"activation": "tanh"}, ValueError, "activation is 'tanh', but must be one of"),
        ({"activation": ("relu", 1)}, ValueError, r"activation is \('relu', 1\)"),
        ({"activation": ("clamp", 1, 0)}, ValueError, "min must be at most"),
        ({"running_variance": np.broadcast_to(1.0, 4)}, ValueError, "variance is read-only"),
        ({"momentum": 2}, ValueError, "momentum is 2"),
        ({"epsilon": 1}, TypeError, "no argument 'epsilon'"),
    ],
)
def test_a_refused_call_leaves_the_running_statistics(params, error, message):
    mean = np.zeros(4)
    with pytest.raises(error, match=message):
        gradkern.batch_norm(**{"x": X, "running_mean": mean, **params})
    assert not mean.any()


def test_groups_and_moments_that_do_not_fit_are_refused():
    with pytest.raises(ValueError, match="group_norm: groups is 3, but must divide the 4 channels"):
        gradkern.group_norm(X, 3)
    with pytest.raises(ValueError, match=r"normalize: moments is \[2, 3, 2\]"):
        gradkern.normalize(X, np.ones((2, 3, 2)))
    with pytest.raises(ValueError, match=r"layer_norm_backward: moments is \[2, 4, 2\]"):
        gradkern.layer_norm_backward(X, X, np.ones((2, 4, 2)))
