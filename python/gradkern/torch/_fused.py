"""Convolution with a norm and an activation before it, and a residual, an activation and the next
norm's moments after it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gradkern._activation import spell_out
from gradkern._fused import Prologue, checked_prologue
from gradkern._params import Activation, Algorithm, Moments, PerAxis
from gradkern.torch import _conv
from gradkern.torch._activation import ACTIVATION, activated
from gradkern.torch._formula import (
    differentiate_with_formula,
    gradients_by_formula,
    or_empty,
    widened,
)
from gradkern.torch._kernel import Kernel
from gradkern.torch._layout import arranged, empty, layout, per_axis
from gradkern.torch._norm_ops import affine, per_channel, standardized
from gradkern.torch._registry import autocast_dtype, cast, define, is_autocast, ops, require_tensors

PROLOGUE = "Tensor? scale, Tensor? shift, Tensor? moments"
# The last arguments of both passes, which are called `params` below.
PARAMS = (
    f"str prologue, float[] prologue_parameters, float eps, bool training, {ACTIVATION}, "
    f"{_conv.GEOMETRY}"
)


class Fusion(NamedTuple):
    """The first of `params`, under the names that the extension has for them."""

    prologue: str
    prologue_parameters: list[float]
    eps: float
    training: bool
    activation: str
    activation_parameters: list[float]


def split(params: Sequence[Any]) -> tuple[Fusion, Sequence[Any]]:
    return Fusion(*params[: -_conv.GEOMETRY_SIZE]), params[-_conv.GEOMETRY_SIZE :]


SHARED = f"scale shift moments {' '.join(Fusion._fields)} {_conv.OPTIONS}"
FORWARD = Kernel("fused_conv", f"x w bias residual moments_for {SHARED}")
BACKWARD = Kernel("fused_conv_backward", f"dy x w y preactivation {SHARED}")


def result_tells_slope(kind: str, parameters: Sequence[float]) -> bool:
    return kind in ("identity", "clamp") or (kind == "leaky_relu" and parameters[0] >= 0)


def kernel(
    x: Tensor, w: Tensor, bias: Tensor | None, residual: Tensor | None, *rest: Any
) -> tuple[Tensor, ...]:
    """Gives y, its moments for `groups` groups (0 for a batch norm's), and the preactivation."""
    norm, (groups, keeps_preactivation, *params) = rest[:3], rest[3:]
    order, tf32 = layout(x, w), _conv.uses_tf32(x, w.shape, params[-2])
    if residual is not None and residual.dim() == x.dim():
        residual = arranged(residual, order == "channels_last")
    results = FORWARD(
        (True, groups is not None, keeps_preactivation),
        *(x, w, bias, residual, "batch" if groups == 0 else groups),
        *(*norm, *params, order, tf32),
    )
    return or_empty(results, x)


def fake(x: Tensor, w: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    groups, keeps_preactivation = rest[5:7]
    y, moments = _conv.conv_fake(x, w, None, *rest[-_conv.GEOMETRY_SIZE :]), None
    if groups is not None:
        sets = (1, y.shape[1]) if groups == 0 else (y.shape[0], groups)
        moments = y.new_empty((*sets, 2), dtype=torch.float64)
    return or_empty((y, moments, torch.empty_like(y) if keeps_preactivation else None), x)


def backward_kernel(
    dy: Tensor, x: Tensor, w: Tensor, z: Tensor | None, *rest: Any
) -> tuple[Tensor, ...]:
    """z is y if that tells the activation's slope, and otherwise the preactivation."""
    norm, (wanted, *params) = rest[:3], rest[3:]
    fusion, _ = split(params)
    is_result = result_tells_slope(fusion.activation, fusion.activation_parameters)
    order, tf32 = layout(x, w), _conv.uses_tf32(x, w.shape, params[-2])
    # The norm's gradients cannot be found without that of x.
    dx, *others = BACKWARD(
        (wanted[0] or wanted[4] or wanted[5], *wanted[1:]),
        *(arranged(dy, order == "channels_last"), x, w, *((z, None) if is_result else (None, z))),
        *(*norm, *params, order, tf32),
    )
    return or_empty((dx if wanted[0] else None, *others), x)


def backward_fake(dy: Tensor, x: Tensor, w: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    _, scale, shift, _, wanted = rest[:5]
    dx, dw, dresidual = (empty(like.shape, x, w) for like in (x, w, dy))
    dscale, dshift = (None if t is None else t.new_empty(t.shape) for t in (scale, shift))
    results = (dx, dw, dy.new_empty(dy.shape[1]), dresidual, dscale, dshift)
    return or_empty([t if wish else None for t, wish in zip(results, wanted, strict=True)], x)


def setup(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor, Tensor]) -> None:
    y, moments, preactivation = output
    tensors, (_, keeps_preactivation, *ctx.params) = inputs[:7], inputs[7:]
    fusion, _ = split(ctx.params)
    z = preactivation if keeps_preactivation else None
    if result_tells_slope(fusion.activation, fusion.activation_parameters):
        z = None if fusion.activation == "identity" else y
    ctx.knows_slope = z is not None or fusion.activation == "identity"
    ctx.save_for_backward(*tensors, z)
    ctx.mark_non_differentiable(moments, preactivation)
    ctx.set_materialize_grads(False)


def backward(ctx: Any, dy: Tensor) -> Any:
    if not ctx.knows_slope:  # in a graph that was traced without gradients
        return gradients_by_formula(formula, ctx, dy)
    x, w, _, _, *norm, z = ctx.saved_tensors
    return ops.fused_conv_backward(dy, x, w, z, *norm, [*ctx.needs_input_grad[:6]], *ctx.params)


def normalized(x: Tensor, moments: Tensor, fusion: Fusion) -> Tensor:
    """By PyTorch's operators."""
    samples, groups, _ = moments.shape
    if fusion.training:
        name = "group_norm" if samples == x.shape[0] else "batch_norm"
        return standardized(name, x, groups, fusion.eps)
    mean, variance = moments.repeat_interleave(x.shape[1] // groups, 1).unbind(2)
    u = (x - per_channel(mean, x)) * per_channel((variance + fusion.eps).rsqrt(), x)
    return u.to(x.dtype)


def formula(params: Sequence[Any], *saved: Any) -> Tensor:
    x, w, bias, residual, scale, shift, moments, _ = saved
    fusion, (stride, begin, end, dilation, groups, _) = split(params)
    u = widened(x)
    if moments is not None:
        u = affine("group_norm", normalized(u, moments, fusion), scale, shift)
    u = activated(u, None, fusion.prologue, fusion.prologue_parameters).to(x.dtype)
    geometry = (stride, begin, dilation, False, [0] * len(stride), groups)
    z = torch.ops.aten.convolution(_conv.pad_excess(u, begin, end), w, bias, *geometry)
    y = activated(widened(z), residual, fusion.activation, fusion.activation_parameters)
    return y.to(x.dtype)


define(
    f"fused_conv(Tensor x, Tensor w, Tensor? bias, Tensor? residual, {PROLOGUE}, "
    f"int? measured_groups, bool keeps_preactivation, {PARAMS}) -> (Tensor, Tensor, Tensor)",
    kernel,
    fake,
)
define(
    f"fused_conv_backward(Tensor dy, Tensor x, Tensor w, Tensor? z, {PROLOGUE}, bool[] wanted, "
    f"{PARAMS}) -> (Tensor, Tensor, Tensor, Tensor, Tensor, Tensor)",
    backward_kernel,
    backward_fake,
)
differentiate_with_formula("fused_conv", setup, backward, formula)


class MomentsOf(torch.autograd.Function):
    """Ties the moments that a kernel took to their tensor, for a caller who computes with them."""

    @staticmethod
    def forward(ctx: Any, y: Tensor, moments: Tensor) -> Tensor:
        tied = moments.clone()
        ctx.save_for_backward(y, tied)
        return tied

    @staticmethod
    def backward(ctx: Any, dmoments: Tensor) -> tuple[Tensor, None]:
        y, moments = ctx.saved_tensors
        samples, groups, _ = moments.shape
        mean, dmean, dvariance = (
            per_channel(each.repeat_interleave(y.shape[1] // groups, 1), y)
            for each in (moments[..., 0], *dmoments.unbind(2))
        )
        dy = (dmean + 2 * dvariance * (y - mean)) * (samples * groups / y.numel())
        return dy.to(y.dtype), None


def are_moments_of_input(x: Tensor, prologue: Prologue) -> bool:
    if prologue.training is not None:
        return prologue.training
    return prologue.moments is None or prologue.moments.requires_grad or not x.requires_grad


def measured_groups(moments_for: Moments | None, channels: int) -> int | None:
    if moments_for is None:
        return None
    if moments_for in ("instance", "batch"):
        return channels if moments_for == "instance" else 0
    if isinstance(moments_for, (str, bool)) or moments_for < 1 or channels % moments_for != 0:
        raise ValueError(
            f"fused_conv: moments_for is {moments_for!r}, but must be 'instance', 'batch' or a "
            f"number of groups that divides the {channels} channels"
        )
    return moments_for


def fused_conv(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: PerAxis = 1,
    padding: PerAxis | str = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    *,
    prologue: Prologue | None = None,
    residual: Tensor | None = None,
    activation: Activation | None = None,
    moments_for: Moments | None = None,
    algorithm: Algorithm = "automatic",
) -> Any:
    """y = activation(conv(prologue(input)) + residual), on an input [N, C, spatial...].

    With `moments_for`, which is "instance", "batch" or a number of groups, it gives y and its
    moments, for the next layer's `Prologue`. That layer takes them for its input's, so y must
    not change in between. The normalised tensor is never saved.
    """
    before = checked_prologue("fused_conv", prologue)
    _conv.check_algorithm("fused_conv", algorithm)
    axes = _conv.spatial_axes("fused_conv", input, weight, bias)
    require_tensors(residual, before.scale, before.shift, before.moments)
    stride = per_axis("fused_conv", "stride", stride, axes)
    dilation = per_axis("fused_conv", "dilation", dilation, axes)
    begin, end = _conv.paddings("fused_conv", padding, weight, stride, dilation)
    tensors = [input, weight, bias, residual]
    if is_autocast(input):
        tensors = [cast(x, autocast_dtype(input)) for x in tensors]
    tensors += [before.scale, before.shift]
    after = spell_out("fused_conv", activation)
    records = torch.is_grad_enabled() and any(x is not None and x.requires_grad for x in tensors)
    y, moments, _ = ops.fused_conv(
        *tensors,
        None if before.moments is None else before.moments.detach(),
        measured_groups(moments_for, weight.shape[0]),
        records and not result_tells_slope(*after),
        *spell_out("fused_conv", before.activation),
        *(before.eps, are_moments_of_input(input, before), *after),
        *(stride, begin, end, dilation, groups, algorithm),
    )
    if moments_for is None:
        return y
    return y, MomentsOf.apply(y, moments) if y.requires_grad else moments
