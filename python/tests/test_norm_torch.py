"""The norms and the activations of `gradkern.torch`."""

import inspect
from contextlib import nullcontext

import gradkern
import gradkern.torch as gkt
import numpy as np
import pytest
import torch
from gradkern.torch import _layout
from norm_cases import ACTIVATIONS, NORMS, channels_last, over_channels, peer_of, random_operands
from support import close, same_with_autograd, saved_by, with_gradients
from torch.nn import functional


def ours_of(name, activation):
    def ours(x, scale, shift, residual):
        if name == "rms_norm":
            residual = residual + shift.reshape(-1, *[1] * (x.dim() - 2))
        return over_channels(gkt, name, x, scale, shift, activation=activation, residual=residual)

    return ours


@pytest.mark.parametrize("name", [*NORMS, "interpolate"])
def test_the_arguments_are_pytorch_s(name):
    def arguments(library):
        found = inspect.signature(getattr(library, name)).parameters.values()
        return [(each.name, each.default) for each in found if each.kind != each.KEYWORD_ONLY]

    assert arguments(gkt) == arguments(functional)


@pytest.mark.parametrize("seed", range(3 * len(ACTIVATIONS)))
def test_both_passes_match_pytorch_by_kernel_and_by_formula(seed, device):
    name, activation = NORMS[seed % len(NORMS)], list(ACTIVATIONS)[seed % len(ACTIVATIONS)]
    operands = random_operands(np.random.default_rng(seed), device)
    y, dy, gradients = with_gradients(peer_of(name, activation), operands)
    ours = ours_of(name, activation)(*(x.requires_grad_() for x in operands))
    close(ours, y)
    for by_formula in (False, True):
        close(torch.autograd.grad(ours, operands, dy, True, by_formula), gradients)


@pytest.mark.parametrize("name", ["layer_norm", "rms_norm"])
@pytest.mark.parametrize(
    ("shape", "axes"), [((7,), 1), ((5, 7), 1), ((2, 3, 4, 5), 2), ((3, 4), 2), ([2] * 9, 1)]
)
def test_any_trailing_axes_are_normalised(name, shape, axes, device):
    inputs = [torch.randn(sizes, device=device).double() for sizes in (shape, shape[-axes:])]
    same_with_autograd(
        lambda x, weight: getattr(gkt, name)(x, weight.shape, weight).relu_(),
        lambda x, weight: getattr(functional, name)(x, weight.shape, weight).relu(),
        inputs,
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
def test_rms_norm_has_pytorch_s_default_eps(dtype):
    x = torch.randn(3, 8, dtype=dtype) * (1e-8 if dtype == torch.float64 else 3e-4)
    close(gkt.rms_norm(x, [8]), functional.rms_norm(x, [8]), 2e-2)


def compiled(function):
    torch.compiler.reset()
    return torch.compile(function, fullgraph=True, backend="aot_eager")


@pytest.mark.parametrize(
    "prepare", [lambda function: function, compiled], ids=["eager", "compiled"]
)
@pytest.mark.parametrize("name", ["batch_norm", "instance_norm"])
def test_running_statistics_follow_pytorch_s(name, prepare, device):
    inputs = [torch.randn(shape, device=device).double() for shape in ((3, 4, 5), 4, 4)]
    theirs = [torch.rand(4, device=device).double() for _ in range(2)]
    running, ours = [values.clone() for values in theirs], prepare(getattr(gkt, name))
    for training in (True, False):
        versions = [values._version for values in running]
        same_with_autograd(
            lambda x, *terms, mode=training: ours(x, *running, *terms, mode, 0.3),
            lambda x, *terms, mode=training: getattr(functional, name)(
                x, *theirs, *terms, mode, 0.3
            ),
            inputs,
        )
        close(running, theirs)
        assert ([values._version for values in running] > versions) == training


def test_evaluation_has_second_derivatives():
    running = [torch.rand(4).double() for _ in range(2)]
    assert torch.autograd.gradgradcheck(
        lambda x, *terms: gkt.batch_norm(x, *running, *terms, activation="gelu"),
        [torch.randn(shape).double().requires_grad_() for shape in ((3, 4, 2), 4, 4)],
        fast_mode=True,
    )


X = torch.ones(2, 4, 3)


@pytest.mark.parametrize("context", [nullcontext, lambda: torch.device("cpu")])
@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"input": X[:1, :, :1]}, "more than 1 value per channel"),
        ({"weight": torch.ones(3)}, r"scale is \[3\]"),
        ({"running_var": torch.ones(3)}, r"running_var is \[3\]"),
        ({"running_var": None}, "only one of"),
        ({"running_var": torch.ones(4, requires_grad=True)}, "requires a gradient"),
        ({"residual": X[:1]}, r"residual is \[1, 4, 3\]"),
        ({"activation": "swish"}, "activation is 'swish'"),
        ({"momentum": -1}, "momentum is -1"),
        ({"eps": 0}, "eps is 0"),
    ],
)
def test_a_refused_call_leaves_the_running_statistics(params, message, context):
    mean = torch.zeros(4)
    usual = {"input": X, "running_mean": mean, "running_var": torch.ones(4), "training": True}
    with context(), pytest.raises(ValueError, match=message):
        gkt.batch_norm(**(usual | params))
    assert not mean.any()
    assert mean._version == 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gkt.instance_norm(X[..., :1]), "more than 1 value"),
        (lambda: gkt.batch_norm(X, None, None), "evaluation needs them"),
        (lambda: gkt.group_norm(X, 3), "must divide the 4 channels"),
        (lambda: gkt.group_norm(X[:1, :, 0], 4), "more than 1 value"),
        (lambda: gkt.group_norm(X[0, 0], 1), r"must be \[N, C"),
        (lambda: gkt.layer_norm(X, [4]), "must be the last sizes"),
        (lambda: gkt.rms_norm(X, [4, 3], torch.ones(3, 4)), r"weight is \[3, 4\]"),
    ],
)
def test_what_pytorch_refuses_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_an_empty_batch_has_gradients_of_zero_and_moves_no_statistic(device):
    mean, variance, weight = (torch.ones(4, device=device) for _ in range(3))
    y = gkt.batch_norm(X[:0].to(device), mean, variance, weight.requires_grad_(), training=True)
    assert torch.autograd.grad(y.sum(), weight)[0].tolist() == [0] * 4
    assert mean.tolist() == variance.tolist() == [1] * 4


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("name", NORMS[:4])
def test_16_bit_tensors_stay_so_under_autocast_beside_float32_parameters(name, dtype, device):
    x, scale, shift, residual = random_operands(np.random.default_rng(0), device)
    operands = [x.to(dtype), scale.float(), shift.float(), residual.to(dtype)]
    with torch.autocast(device, dtype):
        y, dy, gradients = with_gradients(ours_of(name, "silu"), operands)
    exact = with_gradients(peer_of(name, "silu"), [x.double() for x in operands], dy.double())
    assert y.dtype == dtype
    close([x.double() for x in (y, gradients[0], gradients[3])], [exact[0], *exact[2][::3]], 1e-2)
    close([x.double() for x in gradients[1:3]], exact[2][1:3], 1e-3)


@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize("name", NORMS)
def test_results_keep_the_layout_whatever_that_of_the_incoming_gradient(name, last, device):
    x, scale, shift, residual = (
        torch.randn(shape, device=device).double() for shape in ((2, 8, 4, 8), 8, 8, (2, 8, 4, 8))
    )
    operands = [channels_last(x) if last else x, scale, shift, residual]
    for dy in (x, channels_last(x), x[:1, :1, :, :1].expand(x.shape)):
        y, _, gradients = with_gradients(ours_of(name, "elu"), operands, dy)
        close(gradients, with_gradients(peer_of(name, "elu"), operands, dy.contiguous())[2])
        assert y.stride() == gradients[0].stride() == operands[0].stride()


def test_only_a_tensor_that_runs_along_another_axis_needs_a_copy():
    first = torch.empty(2, 4, 3, 5)
    last = channels_last(first)
    assert _layout.runs_like(torch.cat([last, last], 1)[:, :4], last)
    assert not _layout.runs_like(first, last)
    assert not _layout.runs_like(last, first)
    assert not _layout.runs_like(torch.ones(()).expand(first.shape), first)


def test_the_input_is_the_only_large_tensor_that_is_saved():
    x = torch.randn(2, 4, 50, requires_grad=True)
    saved = saved_by(lambda x: gkt.group_norm(x, 2, activation="gelu"), x)
    assert [tensor.shape for tensor in saved] == [x.shape, (2, 2, 2)]


def test_a_residual_may_be_the_input_itself():
    x = torch.randn(2, 4, 5).double().requires_grad_()
    expected = torch.autograd.grad((functional.group_norm(x, 2) + x).relu().sum(), x)
    for by_formula in (False, True):
        y = gkt.group_norm(x, 2, residual=x, activation="relu")
        close(torch.autograd.grad(y.sum(), x, create_graph=by_formula), expected)


@pytest.mark.parametrize(
    ("name", "params"),
    [
        *((name, {}) for name in ("relu", "relu6", "silu", "gelu", "elu", "hardswish")),
        ("leaky_relu", {"negative_slope": 0.3}),
        ("gelu", {"approximate": "tanh"}),
        ("elu", {"alpha": 2.0}),
    ],
)
def test_each_activation_is_pytorch_s(name, params, device):
    x = torch.arange(-7, 8, device=device).double().reshape(3, 5).T  # with every kink
    same_with_autograd(
        lambda x: getattr(gkt, name)(x, **params),
        lambda x: getattr(functional, name)(x.cpu(), **params).to(device),  # see `hardswish`
        [x],
    )


@pytest.mark.filterwarnings("ignore:There is a performance drop")
def test_it_is_mapped_and_exported():
    class Model(torch.nn.Module):
        def forward(self, x):
            return gkt.instance_norm(x, activation="relu")

    x = torch.randn(3, 2, 4, 5).double()
    expected = torch.stack([functional.instance_norm(each).relu() for each in x])
    close(torch.vmap(Model())(x), expected)
    close(torch.export.export(Model(), (x[0],)).module()(x[1]), expected[1])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m, v: gkt.batch_norm(X, m, v, None, None, True, None), "momentum is None.*1 / n"),
        (lambda m, v: gkt.instance_norm(X, m, v, momentum=None), "momentum is None.*1 / n"),
        (lambda m, v: gkt.instance_norm(X, m, v, momentum="0.1"), "momentum is '0.1'"),
        (lambda m, v: gkt.batch_norm(X, m, v, training=True, eps=None), "eps is None"),
        (lambda m, v: gkt.group_norm(X, None), "num_groups is None"),
        (lambda m, v: gkt.layer_norm(X, [3], eps=m), "eps is tensor"),
        (
            lambda m, v: gradkern.batch_norm(X, running_mean=m, running_variance=v, momentum=None),
            "momentum is None.*1 / n",
        ),
    ],
)
def test_what_is_no_number_is_refused_by_its_name(call, message):
    mean = torch.zeros(4)
    with pytest.raises(TypeError, match=message):
        call(mean, torch.ones(4))
    assert not mean.any()
