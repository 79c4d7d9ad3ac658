"""What a converted layer computes, and which layers are converted."""

import contextlib
import copy
import functools
from pathlib import Path

import gradkern.torch as gkt
import numpy as np
import pytest
import torch
from gradkern.torch import _convert
from support import (
    EVERY_KERNEL,
    close,
    convert,
    converted,
    every_layer,
    images,
    output_of,
    same_in_both_passes,
)
from torch import nn
from torch.nn import functional
from torch.nn.utils import parametrizations, parametrize, prune

# Each layer, and the shape of one sample for it.
LAYERS = [
    (nn.Conv1d(4, 6, 3, stride=2, bias=False), (4, 11)),
    (nn.Conv2d(4, 6, (2, 3), padding="same", dilation=(3, 2), groups=2), (4, 7, 8)),
    (nn.Conv2d(4, 6, 3, padding="valid"), (4, 7, 8)),
    (nn.Conv2d(4, 6, 4, padding="same", padding_mode="reflect"), (4, 7, 8)),
    (nn.Conv2d(1, 6, 3), (1, 7, 8)),
    (nn.Conv3d(4, 4, 3, padding=(1, 0, 2), groups=4, padding_mode="circular"), (4, 5, 6, 7)),
    (nn.Conv3d(4, 6, 1), (4, 5, 6, 7)),
    (nn.ConvTranspose1d(4, 6, 3, stride=1, dilation=3, output_padding=2), (4, 5)),
    (nn.ConvTranspose2d(4, 6, 3, stride=(2, 3), padding=1, output_padding=(1, 2)), (4, 5, 6)),
    (nn.ConvTranspose3d(4, 6, 2, stride=2, groups=2), (4, 3, 4, 5)),
    (nn.MaxPool1d(3, 2, 1), (4, 11)),
    (nn.MaxPool2d(np.int64(2)), (4, 7, 8)),
    (nn.MaxPool2d((2, 3), ceil_mode=True), (4, 7, 8)),
    (nn.MaxPool3d(2, 1, dilation=2), (4, 5, 6, 7)),
    (nn.Softmax(1), (4, 5, 6)),
    (nn.LogSoftmax(-1), (4, 5)),
    (nn.Softmax2d(), (4, 5, 6)),
]


def arrange(sample, form, device):
    if form == "unbatched":
        return torch.randn(sample).to(device, torch.float64)
    x = torch.randn(0 if form == "empty" else 2, *sample).to(device, torch.float64)
    return x.movedim(1, -1).contiguous().movedim(-1, 1) if form == "channels_last" else x


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("form", ["batched", "unbatched", "channels_last", "empty"])
@pytest.mark.parametrize(("layer", "sample"), LAYERS, ids=[type(x).__name__ for x, _ in LAYERS])
def test_a_converted_layer_computes_the_same(layer, sample, form, device, kernels):
    peer = copy.deepcopy(layer).to(device, torch.float64)
    ours, x = converted(peer), arrange(sample, form, device)
    assert type(ours) is type(peer)
    same_in_both_passes(ours, peer, x)
    assert len(kernels) >= 2 or form == "empty"
    assert ours(x).is_contiguous() or form == "channels_last"


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(("layer", "sample"), LAYERS, ids=[type(x).__name__ for x, _ in LAYERS])
def test_autocast_gives_the_same_dtype(layer, sample, dtype, device, kernels):
    peer, x = copy.deepcopy(layer).to(device), torch.randn(2, *sample).to(device, dtype)
    with torch.autocast(device, torch.bfloat16):
        close(converted(peer)(x), peer(x), 5e-2)
    assert kernels


@pytest.mark.parametrize("axes", [1, 2, 3])
def test_autocast_gives_the_same_dtype_beside_indices(axes, device):
    peer = getattr(nn, f"MaxPool{axes}d")(2, return_indices=True)
    x = torch.randn(2, 3, *[4] * axes, device=device, dtype=torch.bfloat16)
    with torch.autocast(device, torch.bfloat16):
        close(converted(peer)(x), peer(x))


@pytest.mark.parametrize("c_in", [1, 4])
def test_channels_last_spreads_from_the_input_or_the_weights(c_in, device):
    last = {"memory_format": torch.channels_last_3d}
    model = convert(nn.Sequential(nn.Conv3d(c_in, 6, 3), nn.MaxPool3d(2))).to(device)
    x = torch.randn(2, c_in, 6, 6, 6, device=device)
    assert model(x.to(**last)).is_contiguous(**last)
    assert model.to(**last)(x).is_contiguous(**last)


def test_output_size_and_indices():
    x = torch.randn(2, 3, 9, 9).double()
    layer = nn.ConvTranspose2d(3, 2, 3, stride=2).double()
    expected = layer(x, output_size=(20, 19))
    close(convert(layer)(x, output_size=(20, 19)), expected)
    pool = nn.MaxPool2d(2, return_indices=True)
    expected = pool(x[0])
    close(convert(pool)(x[0]), expected)


def test_parameters_state_and_hooks_stay(kernels):
    model = every_layer()
    parameters, state, seen = list(model.parameters()), copy.deepcopy(model.state_dict()), []
    model[0].register_forward_hook(lambda *_: seen.append("hook"))
    description = str(model)
    assert list(gkt.unconverted(model)) == ["0", "2", "3", "4", "5"]
    assert convert(convert(model)) is model
    assert str(model) == description
    assert all(a is b for a, b in zip(model.parameters(), parameters, strict=True))
    torch.testing.assert_close(model.state_dict(), state)
    model(images())
    assert seen == ["hook"]
    assert kernels.take() == EVERY_KERNEL
    assert gkt.unconverted(model) == {}
    every_layer()(images())
    assert not kernels


def test_revert_leaves_no_trace(kernels):
    peer, x = every_layer(), images()
    model = converted(peer)
    model[2].forward = functools.partial(model[2].forward)
    assert gkt.revert(model) is model
    close(model(x), peer(x), 0)
    assert not kernels
    del model[2].forward
    assert [vars(layer).keys() for layer in model] == [vars(layer).keys() for layer in peer]


def test_the_algorithm_reaches_each_pass_until_it_is_changed(kernels):
    model = nn.Sequential(nn.Conv2d(2, 2, 3), gkt.ConvTranspose2d(2, 2, 3), Standardized(2, 2, 3))
    for algorithm in ("direct", "winograd", "automatic"):
        kernels.clear()
        twin = copy.deepcopy(convert(model.double(), algorithm=algorithm))
        twin(images().requires_grad_()).sum().backward()
        passes = [params["algorithm"] for name, params in kernels if "bias" not in name]
        assert passes == [algorithm] * 9


def test_a_bad_argument_is_refused():
    with pytest.raises(ValueError, match=r"convert: algorithm is 'fft', but must be .*'direct'"):
        convert(nn.ReLU(), algorithm="fft")
    with pytest.raises(TypeError, match=r"revert: model is a list, but must be an nn\.Module"):
        gkt.revert([])


def test_our_own_layers_need_no_converting(kernels):
    peer = every_layer()
    ours = nn.Sequential(
        gkt.Conv2d(2, 4, 3, padding=1),
        nn.Tanh(),
        gkt.MaxPool2d(2),
        gkt.ConvTranspose2d(4, 3, 2, stride=2),
        gkt.Softmax(-1),
        gkt.LogSoftmax(1),
    ).double()
    ours.load_state_dict(peer.state_dict())
    same_in_both_passes(ours, peer, images())
    assert kernels.take()[:5] == EVERY_KERNEL
    assert "gradkern.Conv2d(2, 4" in str(ours)
    assert gkt.unconverted(ours) == {}


class Preset(nn.Conv2d):
    def __init__(self, c_in, c_out, kernel):
        super().__init__(c_in, c_out, kernel, padding=1, bias=False)


class Causal(nn.Conv2d):
    def forward(self, x, cache=None):
        return super().forward(functional.pad(x, (1, 1, 2, 0)))


class Standardized(nn.Conv2d):
    def forward(self, x):
        weight = self.weight - self.weight.mean((1, 2, 3), keepdim=True)
        return functional.conv2d(x, weight=weight, bias=self.bias, stride=2)


class Scaled(nn.Conv2d):
    def _conv_forward(self, input, weight, bias):
        return super()._conv_forward(input, 3 * weight, None) + bias.sum()


class Cropped(nn.ConvTranspose2d):
    def forward(self, x):
        return super().forward(x)[..., :-1]


class SamePool(nn.MaxPool2d):
    def forward(self, x):
        return functional.max_pool2d(functional.pad(x, (0, 1, 0, 1)), self.kernel_size, 2, (0, 0))


class Tempered(nn.Softmax):
    def forward(self, x):
        return super().forward(x / 3)


SUBCLASSES = [
    (Preset(2, 3, 3), "conv"),
    (Causal(2, 3, 3), "conv"),
    (Standardized(2, 3, 3), "conv"),
    (Scaled(2, 3, 3), "conv"),
    (Cropped(2, 3, 3), "conv_transpose"),
    (SamePool(3), "max_pool"),
    (Tempered(1), "softmax"),
]


@pytest.mark.parametrize(("layer", "kernel"), SUBCLASSES, ids=lambda x: type(x).__name__)
def test_a_subclass_computes_its_own_thing_on_our_kernels(layer, kernel, device, kernels):
    peer = copy.deepcopy(layer).to(device, torch.float64)
    ours = converted(peer)
    same_in_both_passes(ours, peer, images(device=device))
    assert kernels.take().count(kernel) == 1
    assert gkt.unconverted(ours) == {}


def test_subclasses_compile_as_one_graph(kernels):
    peer = nn.Sequential(Causal(2, 2, 3), Scaled(2, 2, 1), Cropped(2, 2, 3), SamePool(2)).double()
    torch.compiler.reset()
    compiled = torch.compile(converted(peer), fullgraph=True, backend="aot_eager")
    same_in_both_passes(compiled, peer, images())
    assert "conv" in kernels.take()


def test_an_error_in_a_subclass_leaves_nothing_rerouted(kernels):
    with pytest.raises(RuntimeError):
        converted(Standardized(2, 3, 3))(torch.randn(1, 5, 8, 8))
    functional.softmax(torch.ones(3), 0)
    assert not kernels


@pytest.mark.parametrize("early", [False, True])
def test_a_replaced_conv_forward_is_used(early):
    def wrapped_around(x, weight, bias):
        return functional.conv2d(functional.pad(x, (1, 1, 1, 1), "circular"), weight, bias)

    layer, x = nn.Conv2d(2, 2, 3, padding=1).double(), images()
    if not early:
        convert(layer)
    layer._conv_forward = wrapped_around
    for change in (convert, gkt.revert):
        close(change(layer)(x), wrapped_around(x, layer.weight, layer.bias))


def test_a_wrapper_or_an_adapter_reaches_our_kernel(kernels):
    layer, x = nn.Conv2d(2, 2, 3).double(), images()
    inner = layer.forward
    layer.forward = lambda x: 2 * inner(x)
    expected = layer(x)
    close(convert(layer)(x), expected)
    close(layer._conv_forward(x, 2 * layer.weight, bias=2 * layer.bias), expected)
    assert kernels.take() == ["conv", "conv"]


def test_a_method_or_a_function_that_is_patched_for_everyone_is_used(monkeypatch):
    model, x = converted(every_layer()), images()
    monkeypatch.setattr(nn.MaxPool2d, "forward", lambda self, x: x + 1)
    monkeypatch.setattr(functional, "conv2d", lambda x, *_: x + 2)
    close([model[2](x), model[0](x)], [x + 1, x + 2])


@pytest.mark.filterwarnings("ignore:.*weight_norm")
@pytest.mark.parametrize("early", [False, True])
@pytest.mark.parametrize("kind", [nn.Conv2d, nn.ConvTranspose2d])
@pytest.mark.parametrize(
    "reparametrize",
    [
        parametrizations.spectral_norm,
        parametrizations.weight_norm,
        nn.utils.spectral_norm,
        nn.utils.weight_norm,
        lambda layer: prune.l1_unstructured(layer, "weight", 0.5),
    ],
)
def test_a_parametrized_layer_computes_the_same(reparametrize, kind, early, kernels):
    peer = kind(2, 16, 3).double()
    ours = copy.deepcopy(peer) if early else converted(peer)
    for layer in (ours, peer):
        torch.manual_seed(1)
        reparametrize(layer)
    if early:
        convert(ours)
    assert gkt.unconverted(ours) == {}
    same_in_both_passes(ours, peer, images())
    assert kernels


@pytest.mark.parametrize("kind", [nn.Conv2d, nn.ConvTranspose2d])
@pytest.mark.parametrize(("c_in", "device"), [(2, "cpu"), (2, "meta"), (3, "cpu")])
def test_a_parametrization_runs_once_a_call_whoever_convolves(kind, c_in, device):
    layer, counter, calls = kind(c_in, 2, 3, device=device).double(), nn.Identity(), []
    parametrize.register_parametrization(layer, "weight", counter)
    counter.register_forward_hook(lambda *_: calls.append(1))
    with contextlib.suppress(RuntimeError):
        convert(layer)(images(device=device))
    assert len(calls) == 1


def test_lazy_layers_are_converted_before_they_know_their_size(kernels):
    model = convert(nn.Sequential(nn.LazyConv2d(3, 3), nn.LazyConvTranspose2d(2, 3)).double())
    x = images()
    y = model(x)
    assert kernels.take() == ["conv", "conv_transpose"]
    assert [type(layer) for layer in model] == [nn.Conv2d, nn.ConvTranspose2d]
    close(y, gkt.revert(model)(x))


def test_attributes_may_change_after_converting():
    peer, x = every_layer(), images()
    ours = converted(peer)
    for model in (ours, peer):
        model[0].padding_mode, model[0].stride, model[2].stride, model[4].dim = "circular", 2, 1, 2
    close(ours(x), peer(x))


def test_a_gradient_penalty_passes_through_every_layer(device, kernels):
    peer, x = every_layer().to(device), images(device=device).requires_grad_()

    def penalty(model):
        (dx,) = torch.autograd.grad(model(x)[:, 0].square().sum(), x, create_graph=True)
        return torch.autograd.grad(dx.square().sum(), list(model.parameters()))

    close(penalty(converted(peer)), penalty(peer))
    assert {"softmax_backward", "log_softmax_backward"} <= set(kernels.take())


BAD_CALLS = {
    "small input": (nn.Conv2d(3, 4, 9), torch.ones(1, 3, 4, 4)),
    "channels": (nn.Conv2d(3, 4, 1), torch.ones(1, 2, 4, 4)),
    "axes": (nn.Conv2d(3, 4, 1), torch.ones(1, 3, 4, 4, 4)),
    "dtype": (nn.Conv1d(3, 4, 1), torch.ones(1, 3, 4).double()),
    "no cells": (nn.Conv1d(3, 4, 1, padding=1), torch.ones(1, 3, 0)),
    "array": (nn.Conv1d(3, 4, 1), np.ones((1, 3, 4), "float32")),
    "output padding": (nn.ConvTranspose1d(1, 1, 3, output_padding=1), torch.ones(1, 1, 4)),
    "no result": (nn.ConvTranspose1d(1, 1, 2, padding=1), torch.ones(1, 1, 1)),
    "small pool": (nn.MaxPool2d(5), torch.ones(1, 1, 4, 4)),
    "pool's padding": (nn.MaxPool2d(3, padding=2), torch.ones(1, 1, 4, 4)),
    "pool's axes": (nn.MaxPool2d(1), torch.ones(4, 4)),
    "dim": (nn.Softmax(2), torch.ones(2, 2)),
    "softmax's axes": (nn.Softmax2d(), torch.ones(2, 2)),
    "integers": (nn.LogSoftmax(0), torch.ones(2, dtype=torch.int64)),
}


@pytest.mark.parametrize("name", BAD_CALLS)
def test_a_bad_call_raises_pytorch_s_error(name):
    peer, x = BAD_CALLS[name]
    errors = []
    for layer in (converted(peer), peer):
        with pytest.raises((RuntimeError, TypeError, ValueError, IndexError)) as raised:
            layer(x)
        errors.append((raised.type, str(raised.value)))
    assert errors[0] == errors[1]


@pytest.mark.parametrize(
    "name", ["small input", "channels", "dtype", "small pool", "pool's padding"]
)
def test_and_a_runtime_error_when_it_is_compiled(name):
    peer, x = BAD_CALLS[name]
    torch.compiler.reset()
    with pytest.raises(RuntimeError):
        torch.compile(converted(peer), backend="aot_eager")(x)


@pytest.mark.filterwarnings("ignore:Implicit dimension", "ignore:.*nested tensors")
@pytest.mark.parametrize(
    ("peer", "make"),
    [
        (nn.MaxPool2d(2), lambda: torch.arange(16).reshape(1, 4, 4)),
        (nn.MaxPool1d(2, 2, 1, 3, return_indices=True), lambda: torch.ones(1, 2, 2)),
        (nn.MaxPool2d(2), lambda: torch.quantize_per_tensor(images().float(), 1, 9, torch.quint8)),
        (nn.Conv1d(2, 2, 3, dtype=torch.cfloat), lambda: torch.randn(1, 2, 5, dtype=torch.cfloat)),
        (nn.Conv1d(4, 2, 3, device="meta"), lambda: torch.ones(1, 4, 4, device="meta")),
        (nn.Softmax(), lambda: torch.randn(2, 3)),
        (nn.Softmax(0), lambda: torch.randn([2] * 9)),
        (nn.Softmax(-1), lambda: torch.nested.nested_tensor([torch.ones(2, 3), torch.ones(1, 3)])),
    ],
)
def test_pytorch_runs_a_call_that_gradkern_has_no_kernel_for(peer, make, kernels):
    x = make()
    assert repr(converted(peer)(x)) == repr(peer(x))
    assert not kernels


def test_what_pytorch_still_runs_is_listed():
    patched = nn.MaxPool1d(1)
    patched.forward = lambda x: x
    left = {
        "replaced": patched,
        "complex64": nn.Conv1d(1, 1, 1, dtype=torch.complex64),
        "meta": nn.Conv1d(1, 1, 1, device="meta"),
        "dim": nn.Softmax(),
        "AdaptiveMaxPool1d": nn.AdaptiveMaxPool1d(1),
    }
    model = convert(nn.ModuleDict({**left, "plain": nn.Conv1d(1, 1, 1), "relu": nn.ReLU()}))
    reasons = gkt.unconverted(model)
    assert reasons.keys() == left.keys()
    for word, reason in reasons.items():
        assert word in reason


def test_each_of_pytorch_s_methods_has_a_quick_twin():
    assert len(_convert.KNOWN_METHODS) == len(_convert.OURS)


def test_it_works_on_a_pytorch_without_the_private_names():
    program = """
        import sys, torch, torch._dynamo  # which needs the names as it loads
        from torch.autograd import forward_ad
        hidden = [
            (torch._C, "_dispatch_tls_local_include_set"),
            (torch._C, "_is_tracing"),
            (torch.Tensor, "__dlpack_c_exchange_api__"),
            (torch._C, "_len_torch_dispatch_stack"),
            (torch._C, "_are_functorch_transforms_active"),
            (torch._C, "_is_alias_of"),
            (torch._C._autograd, "_top_saved_tensors_default_hooks"),
            (torch._C._profiler, "_RecordFunctionFast"),
            (torch.autograd, "_profiler_enabled"),
            (torch.overrides, "_get_current_function_mode_stack"),
            (forward_ad, "_current_level"),
        ]
        values = [getattr(owner, name) for owner, name in hidden]
        for owner, name in hidden:
            delattr(owner, name)
        import gradkern.torch
        for (owner, name), value in zip(hidden, values):  # PyTorch itself needs them
            setattr(owner, name, value)
        sys.path.insert(0, TESTS)
        from support import *

        peer, x = every_layer(), images()
        ours = converted(peer)
        same_in_both_passes(ours, peer, x)
        close(*(torch.func.jvp(model, (x,), (x,)) for model in (ours, peer)))
        close(*(torch.func.jacrev(model)(x) for model in (ours, peer)))
        close(*(torch.vmap(model)(x) for model in (ours, peer)))
        with forward_ad.dual_level():
            close(*(forward_ad.unpack_dual(m(forward_ad.make_dual(x, x))) for m in (ours, peer)))

        pool, row = nn.MaxPool1d(2), x[0].requires_grad_()
        close(saved_by(converted(pool), row), saved_by(pool, row))
        assert "gradkern" in str(converted(pool)(row).grad_fn)

        weight = gkt.BiMap(3, 2).weight
        assert type(weight.T) is type(weight)
        assert type(weight + 1) is type(weight.to_sparse()) is torch.Tensor
        print(ours(x).grad_fn)
    """
    assert "gradkern" in output_of(program.replace("TESTS", repr(str(Path(__file__).parent))))
