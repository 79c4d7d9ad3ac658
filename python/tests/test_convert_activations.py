"""Converted activations."""

import itertools
import math

import gradkern.torch as gkt
import pytest
import torch
from norm_cases import channels_last
from support import close, converted, images, saved_by
from torch import nn

LAYERS = [
    *(nn.ReLU(), nn.ReLU(inplace=True), nn.SiLU(), nn.GELU(), nn.GELU("tanh")),
    *(nn.LeakyReLU(-0.5), nn.LeakyReLU(0.1, inplace=True)),
]
each_layer = pytest.mark.parametrize("layer", LAYERS, ids=repr)


def both_passes(layer, x, dy):
    x = x.detach().requires_grad_()
    y = layer(x.clone())
    return y, *torch.autograd.grad(y, x, dy)


@each_layer
def test_it_gives_the_same_in_the_same_layout(layer, device, kernels):
    x, dy = channels_last(images(device=device)), images(device=device)
    x[0, 0, 0, 0] = 0
    found, expected = (both_passes(each, x, dy) for each in (converted(layer), layer))
    close(found, expected)
    assert found[0].stride() == expected[0].stride()
    forward = [] if getattr(layer, "inplace", False) else ["activate"]
    assert kernels.take() == [*forward, "activate_backward"]


@each_layer
def test_an_axis_of_size_one_gets_pytorch_s_stride(layer):
    for shape in [(2, 1, 4, 5), (1, 3, 4, 5), (2, 3, 1, 1), (1, 3, 1, 4, 5)]:
        for order in itertools.permutations(range(len(shape))):
            x = torch.empty_permuted(shape, order).normal_()
            assert converted(layer)(x).stride() == layer(x).stride()


@pytest.mark.parametrize("layer", [*LAYERS[:2], *LAYERS[-2:]], ids=repr)
def test_a_rectifier_treats_special_values_as_pytorch_does(layer):
    special = torch.tensor([math.nan, math.inf, -math.inf, 0, -1, 1])
    x, dy = torch.cartesian_prod(special, special).T.contiguous()
    found, expected = (both_passes(each, x, dy) for each in (converted(layer), layer))
    torch.testing.assert_close(found, expected, equal_nan=True)


@each_layer
def test_it_has_a_second_derivative_and_batched_gradients(layer):
    ours, x = converted(layer), torch.randn(5, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda x: ours(x.clone()), x, check_batched_grad=True)
    assert torch.autograd.gradgradcheck(lambda x: ours(x.clone()), x)


@each_layer
@pytest.mark.parametrize("overwritten", ["input", "result"])
def test_the_same_tensor_may_be_overwritten_before_the_backward(layer, overwritten):
    def survives(each):
        x = images().requires_grad_().clone()
        y = each(x)
        (x if overwritten == "input" else y).mul_(2)
        try:
            y.sum().backward()
        except RuntimeError:
            return False
        return True

    assert survives(converted(layer)) == survives(layer)
    x = images().requires_grad_()
    close(saved_by(converted(layer), x.clone()), saved_by(layer, x.clone()))


def test_in_place_it_writes_through_a_view_and_refuses_a_leaf_untouched():
    ours, leaf = converted(nn.ReLU(inplace=True)), images().requires_grad_()
    x = leaf.clone()
    assert ours(x) is x
    x = leaf.clone()
    ours(x[0])
    close(torch.autograd.grad(x.sum(), leaf)[0][0], (leaf[0] > 0).double())
    with pytest.raises(RuntimeError, match="leaf Variable"):
        ours(leaf)
    assert leaf.min() < 0


def test_only_a_large_one_on_the_cpu_is_taken(device):
    ours, x = gkt.convert(nn.ReLU()), torch.ones(1 << 21, device=device)
    runners = [gkt.report(ours, each)[0].runner for each in (x[1:], x)]
    assert runners == ["PyTorch", "gradkern" if device == "cpu" else "PyTorch"]
