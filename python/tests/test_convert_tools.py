"""What people do with a model works as well once it is converted."""

import copy
import io

import gradkern.torch as gkt
import numpy as np
import pytest
import torch
from support import (
    EVERY_KERNEL,
    close,
    convert,
    converted,
    every_layer,
    images,
    same_in_both_passes,
)
from torch import fx, nn
from torch.autograd import forward_ad
from torch.autograd.functional import hessian, jacobian
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


def classifier():
    layers = [nn.Conv2d(2, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(64, 3), nn.Softmax(1)).double().eval()


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("method", ["DeepLift", "GuidedBackprop", "IntegratedGradients", "LRP"])
def test_captum_gives_the_same_attributions(method, kernels):
    attribution = getattr(pytest.importorskip("captum.attr"), method)
    peer, x = classifier(), images(3)
    if method == "LRP":  # which has no rule for the other layers
        peer = nn.Sequential(*peer[:4], nn.Conv2d(4, 3, 4).double())
    target = (1, 0, 0) if method == "LRP" else 1
    close(*(attribution(model).attribute(x, target=target) for model in (converted(peer), peer)))
    assert {"conv", "max_pool"} <= set(kernels.take())


def test_batch_norm_is_folded_into_a_layer_that_stays_converted(kernels):
    from torch.fx.experimental.optimization import fuse

    peer, x = classifier(), images()
    peer[1].running_var.fill_(4)
    folded = fuse(converted(peer))
    assert not any(isinstance(layer, nn.BatchNorm2d) for layer in folded.modules())
    close(folded(x), peer(x))
    assert kernels.take() == ["conv", "activate", "max_pool", "softmax"]


class WithoutLeaves(fx.Tracer):
    def is_leaf_module(self, *_):
        return False


GRAPHS = {
    "fx": lambda model, x: fx.symbolic_trace(model).graph,
    "fx of a layer": lambda model, x: fx.symbolic_trace(model[2]).graph,
    "fx without leaves": lambda model, x: WithoutLeaves().trace(model),
    "make_fx": lambda model, x: make_fx(model)(x).graph,
    "export": lambda model, x: torch.export.export(model, (x,), strict=False).graph,
    "strict export": lambda model, x: torch.export.export(model, (x,), strict=True).graph,
    "export of a layer": lambda model, x: torch.export.export(model[2], (x,)).graph,
}


@pytest.mark.parametrize("name", GRAPHS)
def test_a_traced_or_exported_graph_is_pytorch_s_own(name):
    peer, x = every_layer(), images()
    graphs = [GRAPHS[name](model, x) for model in (converted(peer), peer)]
    ours, theirs = ([(node.op, node.target) for node in graph.nodes] for graph in graphs)
    assert ours == theirs


@pytest.mark.parametrize("dynamo", [True, False])
def test_it_exports_to_onnx(dynamo, tmp_path):
    pytest.importorskip("onnxscript")
    from onnx.reference import ReferenceEvaluator

    if not dynamo and not hasattr(torch.jit, "trace"):
        pytest.skip("this PyTorch has no TorchScript")
    peer, x, path = every_layer().float().eval(), images().float(), str(tmp_path / "model.onnx")
    torch.onnx.export(converted(peer), (x,), path, input_names=["x"], dynamo=dynamo, verbose=False)
    close(ReferenceEvaluator(path).run(None, {"x": x.numpy()})[0], peer(x), 1e-5)


@pytest.mark.parametrize("name", ["trace", "script"])
def test_torchscript_compiles_and_saves_it(name, kernels):
    if not hasattr(torch.jit, name):
        pytest.skip(f"this PyTorch has no torch.jit.{name}")
    peer, x, file = every_layer(), images(), io.BytesIO()
    ours = converted(peer)
    program = torch.jit.trace(ours, x) if name == "trace" else torch.jit.script(ours)
    assert set(gkt.unconverted(program).values()) == {"it is TorchScript"}
    torch.jit.save(program, file)
    file.seek(0)
    kernels.clear()
    close(torch.jit.load(file)(x), peer(x))
    assert not kernels
    ours(x)
    assert kernels.take() == EVERY_KERNEL


@pytest.mark.parametrize("dynamic", [False, True])
def test_it_compiles_as_one_graph_of_our_kernels(dynamic, device, kernels):
    peer = every_layer().to(device)
    torch.compiler.reset()
    compiled = torch.compile(converted(peer), fullgraph=True, dynamic=dynamic, backend="aot_eager")
    for count in (2, 3):
        same_in_both_passes(compiled, peer, images(count, device))
        assert kernels.take()[:5] == EVERY_KERNEL


def test_it_compiles_across_graph_breaks(kernels):
    class Broken(nn.Module):
        def forward(self, x):
            torch._dynamo.graph_break()
            return x

    # Each frame is compiled by itself, for more layers than the compiler keeps variants of one.
    blocks = [(nn.Conv2d(c, c + 1, 1), nn.MaxPool2d(1), Broken()) for c in range(2, 14)]
    alike = [nn.ConvTranspose2d(2, 2, 1) for _ in range(3)]
    peer = nn.Sequential(*alike, *(layer for block in blocks for layer in block)).double()
    torch.compiler.reset()
    same_in_both_passes(torch.compile(converted(peer), backend="aot_eager"), peer, images())
    assert kernels.take().count("conv") == len(blocks)


@pytest.mark.parametrize("position", [0, 2, 3])
def test_single_layers_compile_and_do_not_take_one_another_s_weights(position):
    torch.compiler.reset()
    for _ in range(2):
        model = every_layer()
        x, ours = model[:position](images()), converted(model[position])
        same_in_both_passes(torch.compile(ours, backend="aot_eager"), model[position], x)
        ours.compile(backend="aot_eager")
        same_in_both_passes(ours, model[position], x)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("training", [False, True])
def test_quantization_gives_the_same_model(training):
    quantization = pytest.importorskip("torch.ao.quantization")
    if not hasattr(quantization, "prepare_qat"):
        pytest.skip("this PyTorch has no eager quantization")
    peer = nn.Sequential(
        quantization.QuantStub(), *classifier().float()[:4], quantization.DeQuantStub()
    )
    peer.qconfig = quantization.default_qat_qconfig if training else quantization.default_qconfig
    x = images().float().abs()

    def quantized(model):
        fuse = quantization.fuse_modules_qat if training else quantization.fuse_modules
        prepare = quantization.prepare_qat if training else quantization.prepare
        model = prepare(fuse(model.train(training), ["1", "2", "3"]))
        model(x)
        return quantization.convert(model.eval())

    ours, theirs = quantized(converted(peer)), quantized(copy.deepcopy(peer))
    assert [type(layer) for layer in ours] == [type(layer) for layer in theirs]
    close(ours(x), theirs(x), 1e-4)


def test_the_flop_counter_counts_the_same():
    peer, counts = every_layer(), []
    for model in (converted(peer), peer):
        with FlopCounterMode(display=False) as counter:
            model(images()).sum().backward()
        counts.append(counter.get_total_flops())
    assert counts[0] == counts[1] > 0


@pytest.mark.parametrize("shape", [(2, 2, 8, 8), (2, 8, 8)])
def test_so_does_the_profiler_which_still_lists_our_kernels(shape):
    strided = nn.Conv2d(2, 4, 3, (1, 2), (2, 1), (2, 1), groups=np.int64(2))
    layers = [strided, nn.Conv2d(4, 2, 3, padding="same")]
    peer, counts = nn.Sequential(*layers, *every_layer()).double(), []
    for model in (peer, converted(peer)):
        activities = [torch.profiler.ProfilerActivity.CPU]
        with torch.profiler.profile(activities=activities, with_flops=True) as profile:
            model(torch.randn(shape).double()).sum().backward()
        counts.append(sum(event.flops for event in profile.key_averages()))
    assert counts[0] == counts[1]
    assert counts[0] > 0 or len(shape) == 3
    assert [event.name for event in profile.events()].count("gradkern::conv") == 3


WATCHED = [
    functional.conv2d,
    functional.max_pool2d,
    functional.conv_transpose2d,
    functional.softmax,
    functional.log_softmax,
]


def test_a_function_mode_sees_pytorch_s_functions():
    seen = []

    class Watcher(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            seen.append(function)
            return function(*args, **(kwargs or {}))

    model, x = converted(every_layer()), images()
    with Watcher():
        model(x)
    assert [function for function in seen if function in WATCHED] == WATCHED


def test_a_default_device_inference_mode_and_the_profiler_keep_our_kernels(kernels):
    model, x = converted(every_layer()), images()
    profiler = torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU])
    for context in (torch.device("cpu"), torch.inference_mode(), profiler):
        with context:
            model(x)
        assert kernels.take() == EVERY_KERNEL


def test_a_tensor_subclass_sees_pytorch_s_functions_and_gets_our_kernels(kernels):
    seen = []

    class Annotated(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            seen.append(function)
            return super().__torch_function__(function, types, args, kwargs)

    peer, x = every_layer(), images()
    y = converted(peer)(x.as_subclass(Annotated))
    assert type(y) is Annotated
    assert [function for function in seen if function in WATCHED] == WATCHED
    assert kernels.take() == EVERY_KERNEL
    close(y.as_subclass(torch.Tensor), peer(x))


def test_a_weight_that_convolves_in_its_own_way_does_so():
    class Packed(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            if function is functional.conv2d:
                return function(args[0], 2 * args[1].as_subclass(torch.Tensor), *args[2:])
            return super().__torch_function__(function, types, args, kwargs)

    layer, x = nn.Conv2d(2, 2, 3, bias=False).double(), images()
    expected = 2 * layer(x)
    layer.weight = nn.Parameter(layer.weight.detach().as_subclass(Packed))
    close(convert(layer)(x), expected)


def test_a_subclass_with_operators_of_its_own_sees_pytorch_s(kernels):
    class Wrapper(torch.Tensor):
        def __new__(cls, inner):
            wrapper = cls._make_wrapper_subclass(cls, inner.shape, dtype=inner.dtype)
            wrapper.held = inner
            return wrapper

        @classmethod
        def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
            assert op.namespace == "aten"
            return op(*(getattr(x, "held", x) for x in args), **(kwargs or {}))

    peer, x = every_layer(), images()
    close(converted(peer)(Wrapper(x)), peer(x))
    assert kernels.take() == EVERY_KERNEL[1:]


@pytest.mark.filterwarnings("ignore:Named tensors")
@pytest.mark.skipif(not hasattr(torch.Tensor, "has_names"), reason="this PyTorch names no axes")
def test_axes_keep_their_names():
    assert converted(nn.Softmax(1))(torch.ones(2, 3, names=("N", "C"))).names == ("N", "C")


def per_sample_gradients(model, x):
    def loss(weights, sample):
        return torch.func.functional_call(model, weights, sample[None]).square().sum()

    gradients = torch.vmap(torch.func.grad(loss), (None, 0))(dict(model.named_parameters()), x)
    return list(gradients.values())


def tangent(model, x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(model(forward_ad.make_dual(x, x))).tangent


def mapped_backward(model, x):
    x = x.detach().requires_grad_()
    y = model(x)
    return torch.vmap(lambda dy: torch.autograd.grad(y, x, dy))(torch.stack([y, y * y]).detach())


def recomputed(model, x):
    x = x.detach().requires_grad_()
    return torch.autograd.grad(checkpoint(model, x, use_reentrant=False).square().sum(), x)


def compiled_gradient(model, x):
    torch.compiler.reset()
    gradient = torch.func.grad(lambda x: model(x).square().sum())
    return torch.compile(gradient, fullgraph=True, backend="aot_eager")(x)


TRANSFORMS = {
    "per-sample gradients": per_sample_gradients,
    "forward mode": tangent,
    "mapped backward": mapped_backward,
    "checkpoint": recomputed,
    "compiled grad": compiled_gradient,
    "jvp": lambda model, x: torch.func.jvp(model, (x,), (x,)),
    "hessian": lambda model, x: torch.func.hessian(lambda x: model(x).square().sum())(x),
    "vmap": lambda model, x: torch.vmap(model)(x[None]),
    "functionalize": lambda model, x: torch.func.functionalize(model)(x),
    "batched jacobian": lambda model, x: jacobian(model, x[:1], vectorize=True),
    "batched hessian": lambda model, x: hessian(lambda x: model(x).sum(), x[:1], vectorize=True),
}


@pytest.mark.filterwarnings("ignore:There is a performance drop")
@pytest.mark.parametrize("name", TRANSFORMS)
def test_a_transform_gives_the_same(name, device):
    peer, x = every_layer().to(device), images(device=device)
    close(TRANSFORMS[name](converted(peer), x), TRANSFORMS[name](peer, x))
