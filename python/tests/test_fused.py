import gradkern
import gradkern.torch as gkt
import numpy as np
import pytest
import torch
from norm_cases import ACTIVATIONS, channels_last, moments_of
from support import close, plain, same_with_autograd, saved_by, with_gradients
from torch.nn import functional


def tensors(device, *shapes):
    return [torch.randn(shape, dtype=torch.float64, device=device) for shape in shapes]


@pytest.mark.parametrize("activation", [None, "relu", "gelu"])
@pytest.mark.parametrize("name", ["conv", "conv_transpose"])
def test_both_passes_on_arrays_match_pytorch(name, activation, device):
    size = 3 if name == "conv" else 9
    inputs = tensors(device, (2, 4, 5, 5), (4, 4, 3, 3), 4, (2, 4, size, size), 4, 4)

    def peer(x, w, bias, residual, scale, shift):
        x = functional.silu(functional.group_norm(x, 2, scale, shift, 0.1))
        z = getattr(functional, f"{name}2d")(x, w, bias, stride=2, padding=1) + residual
        return ACTIVATIONS[activation](z)

    y, dy, gradients = with_gradients(peer, inputs)
    x, w, bias, residual, scale, shift = map(plain, inputs)
    prologue = gradkern.Prologue(gradkern.measure_moments(x, 2), scale, shift, "silu", eps=0.1)
    params = {"prologue": prologue, "residual": residual, "activation": activation}
    params |= {"stride": 2, "padding": 1}
    forward, backward = (getattr(gradkern, f"fused_{name}{end}") for end in ("", "_backward"))
    close(forward(x, w, bias, **params), y)
    ours, moments, z = forward(x, w, bias, moments_for="batch", return_preactivation=True, **params)
    close((ours, moments), (y, moments_of(y, None)))
    slope = {"preactivation": z} if activation == "gelu" else {"y": ours}
    close(backward(plain(dy), x, w, **slope, **params), gradients)
    only_scale = backward(plain(dy), x, w, wanted=(0, 0, 0, 0, 1, 0), **slope, **params)
    close(only_scale, (None, None, None, None, gradients[4], None))


X, W = np.ones((1, 2, 4)), np.ones((2, 2, 1))


def test_out_has_an_entry_for_each_result_that_is_asked_for():
    y, z = np.empty_like(X), np.empty_like(X)
    assert gradkern.fused_conv(X, W, out=y) is y
    results = gradkern.fused_conv(X, -W, activation="relu", return_preactivation=True, out=(y, z))
    assert results[0] is y
    assert (y.max(), z.max()) == (0, -2)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: gradkern.fused_conv(X, W, moments_for=3), ValueError, "groups is 3"),
        (lambda: gradkern.fused_conv(X, W, moments_for=1, out=X), ValueError, "must be a tuple"),
        (lambda: gradkern.fused_conv(X, W, prologue="relu"), TypeError, "must be a Prologue"),
        (lambda: gradkern.fused_conv(X, W, eps=1), TypeError, "a part of the Prologue"),
        (lambda: gradkern.fused_conv_backward(X, X, W, X, activation="elu"), ValueError, "slope"),
        (lambda: gkt.fused_conv(*tensors("cpu", X.shape, W.shape), moments_for=0), ValueError, "0"),
    ],
)
def test_bad_input_is_refused_with_its_cause(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("activation", ["relu", ("elu", 2)])
def test_an_activation_in_place_of_the_prologue_s_scale_is_refused(activation):
    prologue = gkt.Prologue(None, activation)
    for library in (gradkern, gkt):
        with pytest.raises(TypeError, match=r"Prologue's scale is .*activation needs its keyword"):
            library.fused_conv(*tensors("cpu", X.shape, W.shape), prologue=prologue)


NORMS = {
    "instance": lambda x, *terms: functional.instance_norm(x, None, None, *terms),
    "batch": lambda x, *terms: functional.batch_norm(x, None, None, *terms, training=True),
    2: lambda x, *terms: functional.group_norm(x, 2, *terms),
}


def block(norm, activation):
    def ours(x, first, second, bias, scale, shift):
        y, moments = gkt.fused_conv(x, first, padding="same", moments_for=norm)
        prologue = gkt.Prologue(moments, scale, shift, "leaky_relu")
        return gkt.fused_conv(y, second, bias, prologue=prologue, residual=x, activation=activation)

    def peer(x, first, second, bias, scale, shift):
        y = functional.conv2d(functional.pad(x, (1, 1, 0, 1)), first)
        y = functional.leaky_relu(NORMS[norm](y, scale, shift))
        return ACTIVATIONS[activation](functional.conv2d(y, second, bias) + x)

    return ours, peer


SHAPES = [(2, 3, 5, 6), (4, 3, 2, 3), (3, 4, 1, 1), 3, 4, 4]


@pytest.mark.parametrize("activation", [None, "relu6", "silu", ("leaky_relu", -0.2)], ids=str)
@pytest.mark.parametrize("norm", NORMS)
def test_a_block_matches_pytorch_by_kernel_and_by_formula(norm, activation, device):
    (ours, peer), inputs = block(norm, activation), tensors(device, *SHAPES)
    y, dy, gradients = with_gradients(peer, inputs)
    inputs[0] = channels_last(inputs[0])
    result = ours(*(x.requires_grad_() for x in inputs))
    close(result, y)
    assert result.is_contiguous(memory_format=torch.channels_last)
    for by_formula in (False, True):
        close(torch.autograd.grad(result, inputs, dy, True, by_formula), gradients)


def test_moments_that_are_not_the_input_s_are_constants(device):
    x, w, mean, deviation = tensors(device, (2, 3, 5), (4, 3, 2), 3, 3)
    prologue = gkt.Prologue(torch.stack([mean, deviation**2], 1)[None])
    y, dy, gradients = with_gradients(
        lambda x, w: functional.conv1d(functional.batch_norm(x, mean, deviation**2), w), [x, w]
    )
    ours = gkt.fused_conv(x.requires_grad_(), w.requires_grad_(), prologue=prologue)
    close(ours, y)
    for by_formula in (False, True):
        close(torch.autograd.grad(ours, (x, w), dy, True, by_formula), gradients)


@pytest.mark.parametrize("moments_for", ["instance", "batch", 2])
def test_a_caller_may_compute_with_the_moments(moments_for):
    x, w = torch.randn(2, 3, 5, dtype=torch.float64), torch.randn(4, 3, 2, dtype=torch.float64)
    inputs = (x.requires_grad_(), w.requires_grad_())

    def moments(x, w):
        return gkt.fused_conv(x, w, moments_for=moments_for)[1]

    assert torch.autograd.gradcheck(moments, inputs)
    assert torch.autograd.gradgradcheck(moments, inputs)


def test_a_block_saves_no_normalised_tensor():
    x, *parameters = (x.requires_grad_() for x in tensors("cpu", *SHAPES))
    saved = saved_by(lambda x: block("instance", None)[0](x, *parameters), x)
    assert len({tensor.data_ptr() for tensor in saved if tensor.shape == (2, 4, 5, 6)}) == 1


def test_a_compiled_block_has_the_moments_gradient():
    (ours, peer), inputs = block("instance", None), tensors("cpu", *SHAPES)
    _, dy, gradients = with_gradients(peer, inputs)
    compiled = torch.compile(ours, backend="aot_eager", fullgraph=True)
    result = compiled(*(x.requires_grad_() for x in inputs))
    close(torch.autograd.grad(result, inputs, dy), gradients)


def test_a_program_that_was_exported_without_gradients_can_be_trained():
    class Model(torch.nn.Module):
        def forward(self, x, w):
            return gkt.fused_conv(x, w, activation="gelu")

    inputs = tensors("cpu", (2, 3, 5), (4, 3, 2))
    exported = torch.export.export(Model(), tuple(inputs)).module()
    same_with_autograd(exported, lambda x, w: functional.gelu(functional.conv1d(x, w)), inputs)


def test_autocast_convolves_in_16_bits_beside_float32_terms(device):
    (ours, peer), inputs = block(2, "silu"), tensors(device, *SHAPES)
    with torch.autocast(device, torch.bfloat16):
        y, _, gradients = with_gradients(ours, [x.float() for x in inputs])
    assert y.dtype == torch.bfloat16
    assert all(gradient.isfinite().all() for gradient in gradients)
    close(y.double(), peer(*inputs), 0.1)
