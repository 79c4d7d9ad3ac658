"""A mode may cover one pass and not the other, so that ours meets PyTorch's."""

import copy
import itertools
from contextlib import nullcontext

import pytest
import torch
from support import close, converted, every_layer, images, saved_by
from torch import nn
from torch.autograd import forward_ad
from torch.overrides import TorchFunctionMode
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")

# Each layer, and the shape of one sample for it.
LAYERS = {
    "weight's shape": (nn.Conv2d(2, 2, 3, padding=1), (2, 3, 3)),
    "no bias": (nn.Conv1d(4, 6, 3, stride=2, bias=False), (4, 12)),
    "valid": (nn.Conv3d(4, 6, 2, padding="valid"), (4, 3, 4, 5)),
    "uneven 1-D": (nn.Conv1d(4, 6, 4, padding="same"), (4, 9)),
    **{
        mode: (nn.Conv2d(4, 6, (2, 3), 1, "same", (3, 2), 2, padding_mode=mode), (4, 7, 8))
        for mode in ("zeros", "reflect", "replicate", "circular")
    },
    "transposed 1-D": (nn.ConvTranspose1d(4, 6, 3, dilation=3, output_padding=2), (4, 5)),
    "transposed 2-D": (nn.ConvTranspose2d(4, 6, 3, (2, 3), 1, (1, 2)), (4, 5, 6)),
    "transposed 3-D": (nn.ConvTranspose3d(4, 6, 2, stride=2, groups=2), (4, 3, 4, 5)),
    "pool 1-D": (nn.MaxPool1d(3, 2, 1), (4, 11)),
    "pool 1-D with indices": (nn.MaxPool1d(2, return_indices=True), (4, 11)),
    "pool 2-D": (nn.MaxPool2d((2, 3), ceil_mode=True), (4, 7, 8)),
    "pool 3-D": (nn.MaxPool3d(2, 1, dilation=2), (4, 5, 6, 7)),
    "softmax": (nn.Softmax(1), (4, 5)),
    "log-softmax": (nn.LogSoftmax(-1), (4, 5)),
    "softmax 2-D": (nn.Softmax2d(), (4, 5, 6)),
}
each_layer = pytest.mark.parametrize("name", LAYERS)


class PassThrough(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        return function(*args, **(kwargs or {}))


def counter():
    return FlopCounterMode(display=False)


def variants(name, device, dtype=torch.float64):
    """PyTorch's layer and an input, batched or not, with each choice of what needs a gradient."""
    layer, sample = LAYERS[name]
    choices = itertools.product([True, False], repeat=1 + len(list(layer.parameters())))
    for batch, needs in itertools.product([(2,), ()], filter(any, choices)):
        peer = copy.deepcopy(layer).to(device, dtype)
        x = torch.randn(*batch, *sample, device=device, dtype=dtype)
        for tensor, need in zip([x, *peer.parameters()], needs, strict=True):
            tensor.requires_grad_(need)
        yield peer, x


def leaves(model, x):
    return [tensor for tensor in (x, *model.parameters()) if tensor.requires_grad]


def loss(model, x):
    y = model(x)
    return (y[0] if isinstance(y, tuple) else y).sin().sum()


def penalty(model, x):
    gradients = torch.autograd.grad(loss(model, x), leaves(model, x), create_graph=True)
    return sum(gradient.square().sum() for gradient in gradients)


@each_layer
@pytest.mark.parametrize("autocast", [False, True])
def test_it_saves_the_tensors_that_pytorch_does(name, autocast, device, kernels):
    for peer, x in variants(name, device, torch.float32):
        with torch.autocast(device, torch.bfloat16, enabled=autocast):
            close(saved_by(converted(peer), x), saved_by(peer, x), 1e-5)
    assert kernels


@each_layer
@pytest.mark.parametrize("objective", [loss, penalty])
@pytest.mark.parametrize(
    ("forward", "backward"),
    [(counter, nullcontext), (nullcontext, counter), (PassThrough, PassThrough)],
)
def test_a_checkpoint_is_recomputed_by_the_other_library(
    name, objective, forward, backward, device
):
    def gradients(model, x):
        x = x.detach().requires_grad_(x.requires_grad)
        with forward():
            # The counter's hooks on modules cannot bear `autograd.grad` for a leaf.
            total = checkpoint(objective, model, x.clone(), use_reentrant=False)
        with backward():
            total.backward()
        return [tensor.grad for tensor in leaves(model, x)]

    for peer, x in variants(name, device):
        close(gradients(converted(peer), x), gradients(peer, x))


@each_layer
@pytest.mark.parametrize("dispatched", [False, True])
def test_the_flop_counter_counts_a_backward_pass_alone(name, dispatched, device, kernels):
    for peer, x in variants(name, device):
        results, counts = [], []
        for model in (converted(peer), peer):
            with torch.device(device) if dispatched else nullcontext():
                total = loss(model, x)
            kernels.clear()
            with counter() as flops:
                results.append(torch.autograd.grad(total, leaves(model, x)))
            counts.append(flops.get_total_flops())
            assert not kernels
        close(*results)
        assert counts[0] == counts[1]


@each_layer
def test_a_second_derivative_under_a_mode_is_pytorch_s(name, device, kernels):
    for peer, x in variants(name, device):
        results = []
        for model in (converted(peer), peer):
            total = penalty(model, x)
            kernels.clear()
            with counter():
                results.append(torch.autograd.grad(total, leaves(model, x)))
            assert not kernels
        close(*results)


def test_a_backward_pass_alone_takes_tangents(device):
    peer, x, results = every_layer().to(device), images(device=device).requires_grad_(), []
    for model in (converted(peer), peer):
        y = model(x)
        with forward_ad.dual_level():
            dy = forward_ad.make_dual(y.detach().cos(), y.detach().sin())
            duals = torch.autograd.grad(y, leaves(model, x), dy)
            results.append([forward_ad.unpack_dual(dual) for dual in duals])
    close(*results)


def test_a_checkpoint_without_a_mode_keeps_our_kernels(kernels):
    checkpoint(loss, converted(every_layer()), images(), use_reentrant=False).backward()
    names = kernels.take()
    assert names.count("conv") == names.count("max_pool") == 2
    assert {"conv_backward_weight", "max_pool_backward", "softmax_backward"} <= set(names)
