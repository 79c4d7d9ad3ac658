"""The norms and the activations as PyTorch computes them, in the form of our array functions."""

import functools

import torch
from support import integers, normal
from torch.nn import functional


def hardswish(z):
    """PyTorch's GPU kernel rounds its sixth to float32, even for float64."""
    return functional.hardswish(z.cpu()).to(z.device)


NORMS = ["instance_norm", "group_norm", "batch_norm", "layer_norm", "rms_norm"]
ACTIVATIONS = {
    None: lambda z: z,
    "relu": functional.relu,
    "relu6": functional.relu6,
    "leaky_relu": functional.leaky_relu,
    "silu": functional.silu,
    "gelu": functional.gelu,
    "gelu_tanh": functools.partial(functional.gelu, approximate="tanh"),
    "elu": functional.elu,
    "hardswish": hardswish,
    ("leaky_relu", -0.2): lambda z: functional.leaky_relu(z, -0.2),
    ("elu", 0.5): lambda z: functional.elu(z, 0.5),
    ("clamp", -1, 0.5): lambda z: functional.hardtanh(z, -1, 0.5),
    ("clamp", None, 0): lambda z: -functional.relu(-z),
}
GROUPS = 2


def random_operands(rng, device):
    """x, scale, shift and residual."""
    shape = [3, GROUPS * int(rng.integers(2, 12)), *integers(rng, 2, 7, rng.integers(1, 4))]
    shapes = (shape, shape[1:2], shape[1:2], shape)
    return [normal(rng, *sizes, device=device) for sizes in shapes]


def over_channels(library, name, x, scale, shift, **keywords):
    """A norm of `torch.nn.functional` or of `gradkern.torch`, in training."""
    function = getattr(library, name)
    if name == "group_norm":
        return function(x, GROUPS, scale, shift, **keywords)
    if name in ("instance_norm", "batch_norm"):
        return function(x, None, None, scale, shift, True, **keywords)
    if "residual" in keywords:
        keywords["residual"] = keywords["residual"].movedim(1, -1)
    terms = (scale, shift) if name == "layer_norm" else (scale,)
    return function(x.movedim(1, -1), x.shape[1:2], *terms, eps=1e-5, **keywords).movedim(-1, 1)


def peer_of(name, activation):
    def peer(x, scale, shift, residual):
        y = over_channels(functional, name, x.contiguous(), scale, shift)
        if name == "rms_norm":  # which has no shift in PyTorch
            y = y + shift.reshape(-1, *[1] * (x.dim() - 2))
        return ACTIVATIONS[activation](y + residual)

    return peer


def moments_of(x, groups):
    """Of a group norm, or without `groups` of a batch norm."""
    sets = x.transpose(0, 1).flatten(1)[None] if groups is None else x.reshape(len(x), groups, -1)
    return torch.stack([sets.mean(2), sets.var(2, correction=0)], 2)


def channels_last(x):
    return x.movedim(1, -1).contiguous().movedim(-1, 1)
