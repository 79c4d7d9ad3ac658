"""What PyTorch expects of an operation that is registered with `torch.library`."""

import copy

import gradkern.torch as gkt
import pytest
import torch
from spd_cases import CASES, random_inputs
from support import close, convert, with_gradients
from torch import nn
from torch.autograd import forward_ad
from torch.utils._python_dispatch import TorchDispatchMode

# The shapes of each layer's inputs, and the layer.
LAYERS = {
    "conv": (
        [(2, 4, 5, 6), (6, 2, 2, 3), (6,)],
        lambda *given: gkt.conv(*given, stride=(1, 2), padding=1, groups=2),
    ),
    "conv_transpose": (
        [(2, 4, 3, 2, 3), (4, 2, 2, 3, 1), (2,)],
        lambda *given: gkt.conv_transpose(*given, stride=2, output_padding=1),
    ),
    "max_pool": ([(2, 3, 7, 6)], lambda x: gkt.max_pool(x, 3, 2, 1, ceil_mode=True)),
    "softmax": ([(2, 3, 4, 5)], lambda x: gkt.softmax(x, 1, scale=0.5)),
    "log_softmax": ([(2, 3, 4)], gkt.log_softmax),
    "avg_pool": ([(2, 3, 7)], lambda x: gkt.avg_pool(x, 3, 2, 1, ceil_mode=True)),
    "interpolate": ([(2, 3, 4, 2)], lambda x: gkt.interpolate(x, None, 1.5, "bilinear")),
    "activate": ([(3, 4), (3, 4)], lambda x, r: gkt.activate(x, "silu", residual=r)),
    "group_norm": (
        [(2, 4, 3), (4,), (4,), (2, 4, 3)],
        lambda x, w, b, r: gkt.group_norm(x, 2, w, b, activation="gelu", residual=r),
    ),
    "layer_norm": ([(2, 3, 4), (4,)], lambda x, w: gkt.layer_norm(x, [4], w, activation="relu")),
    "fused_conv": (
        [(2, 2, 5), (4, 2, 3), (4,), (2, 4, 3)],
        lambda x, w, b, r: gkt.fused_conv(
            x, w, b, prologue=gkt.Prologue(activation="silu"), residual=r, activation="elu"
        ),
    ),
}
NAMES = [*LAYERS, *CASES]
TWICE_DIFFERENTIABLE = [*LAYERS]
# These build the graph of a backward pass from other operators than their own.
BY_FORMULA = ["activate", "group_norm", "layer_norm", "fused_conv"]


def example(name, device):
    if name in LAYERS:
        shapes, function = LAYERS[name]
        inputs = [torch.randn(shape, dtype=torch.float64, device=device) for shape in shapes]
    else:
        function, inputs = getattr(gkt, name), random_inputs(name, 1, device, largest=3)
    return function, [x.requires_grad_() for x in inputs]


class Recorder(TorchDispatchMode):
    """Keeps each call that reaches an operation of gradkern."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op.namespace == "gradkern":
            self.calls.append((op, args))
        return op(*args, **(kwargs or {}))


@pytest.mark.parametrize("name", NAMES)
def test_gradcheck(name, device):
    assert torch.autograd.gradcheck(*example(name, device), fast_mode=name in LAYERS)


@pytest.mark.parametrize("name", NAMES)
def test_opcheck_on_every_call_of_both_passes(name, device):
    function, inputs = example(name, device)
    with Recorder() as recorder:
        with_gradients(function, inputs)
        function(*(x.detach() for x in inputs))
    assert any("backward" in op.name() for op, _ in recorder.calls)
    for op, args in dict(recorder.calls).items():
        has_derivative = name in TWICE_DIFFERENTIABLE and name not in BY_FORMULA
        tracked = "backward" not in op.name() or has_derivative
        leaves = [
            x.detach().requires_grad_(tracked and x.is_floating_point())
            if isinstance(x, torch.Tensor)
            else x
            for x in args
        ]
        assert set(torch.library.opcheck(op, leaves).values()) == {"SUCCESS"}


@pytest.mark.parametrize("name", TWICE_DIFFERENTIABLE)
def test_a_second_derivative_works(name, device):
    assert torch.autograd.gradgradcheck(*example(name, device), fast_mode=True)


@pytest.mark.parametrize("name", [name for name in NAMES if name not in TWICE_DIFFERENTIABLE])
def test_or_else_it_raises(name):
    function, inputs = example(name, "cpu")
    y = function(*inputs)
    loss = (y[0] if isinstance(y, tuple) else y).sum()
    (gradient,) = torch.autograd.grad(loss, inputs[0], create_graph=True)
    with pytest.raises(RuntimeError, match=f"{name} has no second derivative"):
        (gradient.sum() + inputs[0].sum()).backward()


@pytest.mark.parametrize("name", NAMES)
def test_forward_mode_raises(name):
    function, (x, *rest) = example(name, "cpu")
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="forward-mode"):
        function(forward_ad.make_dual(x, torch.ones_like(x)), *rest)
    x, *rest = (tensor.detach() for tensor in (x, *rest))
    with pytest.raises(NotImplementedError, match="forward-mode"):
        torch.func.jvp(lambda x: function(x, *rest), (x,), (torch.ones_like(x),))


@pytest.mark.parametrize("name", LAYERS)
def test_a_tangent_on_an_incoming_gradient_passes_through_a_layer(name):
    function, inputs = example(name, "cpu")
    y = function(*inputs)
    dy, tangent = torch.randn_like(y), torch.randn_like(y)
    expected = [torch.autograd.grad(y, inputs, x, retain_graph=True) for x in (dy, tangent)]
    with forward_ad.dual_level():
        duals = torch.autograd.grad(y, inputs, forward_ad.make_dual(dy, tangent))
        close([forward_ad.unpack_dual(dual) for dual in duals], list(zip(*expected, strict=True)))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: gkt.max_pool(x, 2, padding=2),
        lambda x: gkt.softmax(x, scale=2, zero_masked_rows=True),
        lambda x: gkt.log_softmax(x, scale=2, zero_masked_rows=True),
    ],
)
def test_a_mode_around_the_backward_keeps_what_pytorch_has_no_argument_for(function):
    x = torch.randn(2, 3, 4, dtype=torch.float64)
    x[0, 0] = -torch.inf
    y = function(x.requires_grad_())
    dy = torch.randn_like(y)
    expected = torch.autograd.grad(y, x, dy, retain_graph=True)
    with Recorder():
        close(torch.autograd.grad(y, x, dy), expected)


@pytest.mark.parametrize("name", CASES)
def test_a_tangent_on_an_incoming_gradient_raises(name):
    function, inputs = example(name, "cpu")
    y = function(*inputs)
    y = y[0] if isinstance(y, tuple) else y
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="forward-mode"):
        torch.autograd.grad(y, inputs, forward_ad.make_dual(y.detach(), torch.ones_like(y)))


def test_a_tangent_from_an_outer_level_or_into_an_exported_model_raises():
    x = torch.randn(2, 3)

    class Model(nn.Module):
        def forward(self, x):
            return gkt.softmax(x)

    exported = torch.export.export(Model(), (x,)).module()
    for function in (exported, lambda x: torch.func.jacfwd(lambda a: a * gkt.softmax(x))(x + 1)):
        with pytest.raises(NotImplementedError, match="forward-mode"):
            torch.func.jvp(function, (x,), (x,))


@pytest.mark.parametrize("name", NAMES)
def test_the_dispatcher_and_the_way_past_it_agree(name):
    function, inputs = example(name, "cpu")
    y, dy, gradients = with_gradients(function, inputs)
    with Recorder():
        close(with_gradients(function, inputs, dy), (y, dy, gradients), 0)


def test_tensors_that_need_the_dispatcher_reach_it():
    x = torch.randn(3, 4, dtype=torch.float64, requires_grad=True)
    negated = torch.complex(x, x).detach().conj().imag
    close(gkt.softmax(negated), torch.softmax(-x, -1))
    assert gkt.softmax(x.to("meta")).shape == x.shape
    # The gradient of sgn is a tensor of zeros without memory.
    close(torch.autograd.grad(gkt.softmax(x).sgn().sum(), x)[0], torch.zeros_like(x))
    jacobian = torch.autograd.functional.jacobian
    close(jacobian(gkt.softmax, x, vectorize=True), jacobian(lambda x: x.softmax(-1), x))


def test_the_profiler_lists_the_operators():
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        gkt.softmax(torch.ones(3))
    assert "gradkern::softmax" in [event.name for event in profile.events()]


@pytest.mark.parametrize("name", NAMES)
def test_each_function_compiles_as_one_graph(name):
    function, inputs = example(name, "cpu")
    torch.compiler.reset()
    compiled = torch.compile(function, fullgraph=True, backend="aot_eager")
    y, dy, gradients = with_gradients(function, inputs)
    close(with_gradients(compiled, inputs, dy), (y, dy, gradients))


def mixed_network():
    return convert(
        nn.Sequential(
            nn.Conv2d(2, 4, 3, padding="same"),
            nn.ReLU(inplace=True),
            nn.MaxPool2d(2),
            nn.ConvTranspose2d(4, 5, 2, stride=2),
            nn.Softmax(-1),
            nn.Flatten(2),
            gkt.Covariance(0.1),
            gkt.BiMap(5, 3),
            gkt.SPDBatchNorm(3),
            gkt.ReEig(),
            gkt.LogEig(),
        )
    )


def test_inductor_compiles_a_network_for_any_size(device):
    eager = mixed_network().to(device, torch.float64)
    twin = copy.deepcopy(eager)
    torch.compiler.reset()
    compiled = torch.compile(twin, fullgraph=True, dynamic=True)
    for shape in ((6, 2, 8, 10), (7, 2, 12, 14)):
        x = torch.randn(shape, dtype=torch.float64, device=device)
        for network in (eager, compiled):
            network(x).square().sum().backward()
    close([w.grad for w in twin.parameters()], [w.grad for w in eager.parameters()], 1e-6)
    close(list(twin.buffers()), list(eager.buffers()), 1e-6)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast_gives_the_dtypes_that_pytorch_does(dtype, device):
    peer = nn.Sequential(nn.Conv2d(2, 4, 3), nn.MaxPool2d(2), nn.Softmax(1)).to(device)
    ours = convert(copy.deepcopy(peer))
    x = torch.randn(2, 2, 8, 8, device=device)
    with torch.autocast(device, dtype):
        for layers in (1, 2, 3):
            close(ours[:layers](x), peer[:layers](x), 2e-2)


@pytest.mark.parametrize("axes", [1, 2, 3])
def test_autocast_pools_in_the_dtype_that_pytorch_does(axes, device):
    peer = getattr(nn, f"MaxPool{axes}d")(2)
    x = torch.randn(2, 3, *[4] * axes, device=device, dtype=torch.bfloat16)
    with torch.autocast(device, torch.bfloat16):
        close(convert(copy.deepcopy(peer))(x), peer(x))


def test_under_autocast_matrices_stay_in_float32(device):
    network = mixed_network().to(device)
    with torch.autocast(device, torch.bfloat16):
        y = network(torch.randn(6, 2, 8, 8, device=device))
    y.square().sum().backward()
    assert y.dtype == torch.float32
    for weight in network.parameters():
        assert weight.grad.dtype == torch.float32
        assert weight.grad.isfinite().all()
