import gradkern
import gradkern.torch as gkt
import numpy as np
import pytest
import torch
from support import close, integers, normal, plain, same_with_autograd, with_gradients
from torch.nn import functional

# The spatial axes that each family takes.
FAMILIES = {
    "conv": (1, 2, 3),
    "conv3d": (3,),
    "depthwise_conv2d": (2,),
    "conv_transpose": (1, 2, 3),
    "conv_transpose2d": (2,),
}


def random_layer(family, seed, device):
    """x, w and a bias, the geometry, and PyTorch's function."""
    rng = np.random.default_rng(seed)
    axes = int(rng.choice(FAMILIES[family]))
    batch, groups, c_in, c_out = *integers(rng, 1, 3, 2), *integers(rng, 1, 9, 2)
    c_in = 1 if family == "depthwise_conv2d" else c_in
    kernel, stride, dilation = (integers(rng, 1, most, axes) for most in (4, 3, 2))
    padding = integers(rng, 0, 2, axes)
    geometry = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    x = normal(rng, batch, groups * c_in, *integers(rng, 7, 11, axes), device=device)
    if "transpose" in family:
        geometry["output_padding"] = [int(rng.integers(step)) for step in stride]
        w = normal(rng, groups * c_in, c_out, *kernel, device=device)
        peer = getattr(functional, f"conv_transpose{axes}d")
    else:
        w = normal(rng, groups * c_out, c_in, *kernel, device=device)
        peer = getattr(functional, f"conv{axes}d")
    return (x, w, normal(rng, groups * c_out, device=device)), geometry, peer


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("family", FAMILIES)
def test_each_pass_matches_pytorch(family, seed, device):
    inputs, geometry, peer = random_layer(family, seed, device)
    y, dy, (dx, dw, dbias) = with_gradients(lambda *given: peer(*given, **geometry), inputs)
    x, w, bias, dy = map(plain, (*inputs, dy))
    shape = gradkern.conv_transpose_shape if "transpose" in family else gradkern.conv_shape
    assert shape(x.shape, w.shape, **geometry) == y.shape
    close(getattr(gradkern, family)(x, w, bias, **geometry), y)
    geometry.pop("output_padding", None)
    close(getattr(gradkern, f"{family}_backward_input")(dy, w, x.shape, **geometry), dx)
    close(getattr(gradkern, f"{family}_backward_weight")(dy, x, w.shape, **geometry), dw)
    close(getattr(gradkern, f"{family}_backward_bias")(dy), dbias)


@pytest.mark.parametrize("seed", range(12, 32))
@pytest.mark.parametrize("family", ["conv", "conv_transpose"])
def test_autograd_matches_pytorch(family, seed, device):
    inputs, geometry, peer = random_layer(family, seed, device)
    ours = getattr(gkt, family)
    same_with_autograd(
        lambda *given: ours(*given, **geometry), lambda *given: peer(*given, **geometry), inputs
    )


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("family", ["conv", "conv_transpose"])
def test_a_gradient_penalty_matches_pytorch(family, seed, device):
    inputs, geometry, peer = random_layer(family, seed, device)

    def penalty(layer):
        def function(*given):
            loss = layer(*given, **geometry).square().mean()
            gradients = torch.autograd.grad(loss, given, create_graph=True)
            return sum(gradient.square().sum() for gradient in gradients)

        return function

    same_with_autograd(penalty(getattr(gkt, family)), penalty(peer), inputs)


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 1e-2), (torch.float16, 2e-3)]
)
def test_narrower_dtypes_round_the_same_result(dtype, tolerance, device):
    inputs, geometry, peer = random_layer("conv3d", 1, device)
    inputs = [x.to(dtype) for x in inputs]
    y = gradkern.conv(*inputs, **geometry)
    assert y.dtype == dtype
    close(y.double(), peer(*(x.double() for x in inputs), **geometry), tolerance)


def test_padding_words_clamp_and_accumulate():
    x, w = torch.randn(2, 3, 8).double(), torch.randn(4, 3, 4).double()
    upper, lower = (functional.conv1d(functional.pad(x, ends), w) for ends in ((1, 2), (2, 1)))
    x, w = x.numpy(), w.numpy()
    close(gradkern.conv(x, w, padding="same"), upper)
    close(gradkern.conv(x, w, padding="same_lower"), lower)
    close(gradkern.conv(x, w, padding=2, padding_end=1), lower)
    close(gradkern.conv(x, w, padding="valid"), upper[..., 1:-2])
    close(gradkern.conv(x, w, padding="same", clamp=(0, None)), upper.relu())
    close(gradkern.conv(x, w, padding="same", accumulate=True, out=np.ones((2, 4, 8))), upper + 1)
    with pytest.raises(ValueError, match="accumulate adds to out"):
        gradkern.conv(x, w, accumulate=True)


def test_depthwise_needs_no_groups():
    x, w = torch.randn(1, 3, 6, 6).double(), torch.randn(6, 1, 3, 3).double()
    close(gradkern.depthwise_conv2d(x, w), functional.conv2d(x, w, groups=3))


@pytest.mark.parametrize("algorithm", ["automatic", "direct", "winograd"])
@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("family", ["conv", "conv_transpose"])
def test_the_algorithm_reaches_every_pass(family, compiled, algorithm, kernels):
    def layer(x, w):
        return getattr(gkt, family)(x, w, algorithm=algorithm)

    torch.compiler.reset()
    layer = torch.compile(layer, fullgraph=True, backend="aot_eager") if compiled else layer
    inputs = [torch.randn(2, 4, 8, 8).double(), torch.randn(4, 4, 3, 3).double()]
    same_with_autograd(layer, getattr(functional, f"{family}2d"), inputs)
    assert [params["algorithm"] for _, params in kernels] == [algorithm] * 3


@pytest.mark.parametrize("family", ["conv", "conv_transpose"])
def test_an_unknown_algorithm_is_refused(family):
    with pytest.raises(ValueError, match=f"{family}: algorithm is 'fft', but must be .*'direct'"):
        getattr(gkt, family)(torch.ones(1, 1, 3), torch.ones(1, 1, 1), algorithm="fft")
