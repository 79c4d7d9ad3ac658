"""A converted layer picks Winograd by itself, and must be as safe as the direct sum."""

import copy

import pytest
import torch
from support import converted
from torch import nn
from torch.testing import assert_close


def test_these_layers_do_run_on_winograd():
    for layer, sizes in [
        (nn.Conv2d(32, 32, 3, padding=1), (2, 32, 32, 32)),
        (nn.Conv2d(64, 64, 3, padding=1), (1, 64, 64, 64)),
        (nn.Conv3d(32, 32, 3), (1, 32, 14, 18, 18)),
    ]:
        x = torch.randn(sizes)
        y = converted(layer)(x)
        assert torch.equal(y, converted(layer, "winograd")(x))
        assert not torch.equal(y, converted(layer, "direct")(x))


def test_positive_terms_give_nothing_negative_in_any_pass():
    layer = converted(nn.Conv2d(32, 32, 3, padding=1, bias=False))
    layer.weight.data.normal_().exp_()
    x, dy = torch.randn(2, 2, 32, 32, 32).square() * (torch.rand(2, 2, 1, 32, 32) < 0.05)
    y = layer(x.requires_grad_())
    for result in (y, *torch.autograd.grad(y, (x, layer.weight), dy)):
        assert result.min() >= 0


def test_a_convolved_mask_counts_exactly():
    counter = nn.Conv2d(64, 64, 3, padding=1, bias=False)
    nn.init.ones_(counter.weight)
    mask = torch.ones(1, 64, 64, 64)
    mask[..., 13:46, 17:50] = 0

    def counts(layer):
        y = layer(mask)
        return y, *torch.autograd.grad(y, layer.weight, mask)

    assert_close(counts(converted(counter)), counts(counter), atol=0, rtol=0)


@pytest.mark.parametrize("fill", [-9999, -1e9, 1e30])
def test_a_fill_value_stays_in_its_own_windows(fill):
    layer = nn.Conv2d(64, 64, 3, padding=1)
    x = torch.randn(1, 64, 64, 64)
    x[..., 35:] = fill

    def results(layer, x):
        y = layer(x)[..., :34]
        return y.float(), torch.autograd.grad(y.square().mean(), layer.weight)[0].float()

    y, dw = results(converted(layer), x)
    right_y, right_dw = results(copy.deepcopy(layer).double(), x.double())
    assert_close(y, right_y, atol=1e-4, rtol=0)
    assert_close(dw, right_dw, atol=1e-7, rtol=0)


def test_a_causal_layer_does_not_see_the_future():
    net = converted(nn.Sequential(nn.ConstantPad3d((1, 1, 1, 1, 2, 0), 0), nn.Conv3d(32, 32, 3)))
    x = torch.randn(1, 32, 12, 16, 16, requires_grad=True)
    loud = x.detach().clone()
    loud[:, :, 5:] *= 1e4
    past = net(x)[:, :, :5]
    assert_close(net(loud)[:, :, :5], past, atol=1e-4, rtol=0)
    (dx,) = torch.autograd.grad(past.square().sum(), x)
    assert not dx[:, :, 5:].any()


def test_a_zero_background_opens_no_relu():
    def block():
        return nn.Conv2d(32, 32, 3, padding=1, bias=False), nn.ReLU()

    net = nn.Sequential(*block(), *block()).double()
    x = torch.randn(2, 32, 64, 64).double() * (torch.rand(2, 1, 64, 64) < 0.01)
    x.requires_grad_()
    ours, right = (torch.autograd.grad(model(x).sum(), x)[0] for model in (converted(net), net))
    assert (ours - right).norm() < 1e-12 * right.norm()


def test_flush_to_zero_gives_the_same_bits_on_any_threads():
    layer = converted(nn.Conv2d(8, 8, 3, bias=False), "direct")
    x = torch.full((4, 8, 32, 32), 1e-39)
    threads = torch.get_num_threads()
    try:
        torch.set_num_threads(2)
        assert layer(x).all()
        torch.set_flush_denormal(True)
        y = layer(x)
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(threads)
    assert not y.any()
