"""The functions that a rewritten graph is made of. They run once, while autograd traces the graph.

None but `track` writes to an argument. Inductor merges their copies and casts into its own kernels,
and drops those that change nothing.
"""

import json
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from gradkern.torch import _norm, _pool, _resample
from gradkern.torch._activation import activated
from gradkern.torch._formula import widened
from gradkern.torch._graph import operators
from gradkern.torch._graph.operators import Convolution, Norm, channels_last
from gradkern.torch._norm_ops import per_channel
from gradkern.torch._operator import Function

FORMATS = {(0, 2, 3, 1): torch.channels_last, (0, 2, 3, 4, 1): torch.channels_last_3d}
RESAMPLINGS: dict[str, Function] = {
    "interpolate": _resample.interpolate,
    "avg_pool": _resample.avg_pool,
    "max_pool": _pool.max_pool,
}


def copy(x: Tensor, dtype: torch.dtype, order: tuple[int, ...] | None = None) -> Tensor:
    """Its axes lie in memory in `order`, outermost first, or else as those of x do."""
    x = x.to(dtype)
    if order is None:
        return x.clone()
    if order in FORMATS or list(order) == sorted(order):
        return x.clone(memory_format=FORMATS.get(order, torch.contiguous_format))
    inverse = [order.index(axis) for axis in range(x.dim())]
    return x.permute(order).clone(memory_format=torch.contiguous_format).permute(inverse)


class Enter(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, order: tuple[int, ...]) -> Tensor:
        ctx.order = order
        return copy(x, x.dtype, (0, *range(2, x.dim()), 1))

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor, None]:
        return copy(dy, dy.dtype, ctx.order), None


def enter(x: Tensor, order: tuple[int, ...]) -> Any:
    """A channels-last copy. The gradient of x gets the `order` that x has, as it did before."""
    return Enter.apply(x, order)


def cast_all(tensors: Sequence[Tensor], dtype: torch.dtype) -> Any:
    return operators.CastAll.apply(dtype, *tensors)


def operand(x: Tensor | None, dtype: torch.dtype) -> Any:
    return None if x is None else channels_last(x.to(dtype))


def channel_terms(x: Tensor, *terms: Tensor | None) -> list[Tensor | None]:
    """In the dtype that the kernels compute in, unless they have that of x."""
    wide = torch.promote_types(x.dtype, torch.float32)
    return [term if term is None or term.dtype == x.dtype else term.to(wide) for term in terms]


def convolve(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None,
    layer: Convolution,
    dtype: torch.dtype,
    residual: Tensor | None = None,
    moments: Tensor | None = None,
    scale: Tensor | None = None,
    shift: Tensor | None = None,
) -> Any:
    """y, or a pair with its moments if the layer takes those."""
    x, bias = operand(x, dtype), None if bias is None else bias.to(dtype)
    tensors = (x, w.to(dtype), bias, operand(residual, dtype), *channel_terms(x, scale, shift))
    results = operators.Convolve.apply(layer, *tensors, moments)
    return results[0] if layer.moments_for is None else results


def linear(x: Tensor, w: Tensor, bias: Tensor | None, layer: Convolution) -> Any:
    """As a pointwise layer along one axis, which has all the rows of x."""
    y = convolve(x.reshape(1, -1, w.shape[1]).mT, w.unsqueeze(2), bias, layer, x.dtype)
    return y.mT.reshape(*x.shape[:-1], w.shape[0])


def measure(x: Tensor, layer: Norm) -> Any:
    return operators.measure(channels_last(x.detach()), json.dumps(layer))


def normalize(
    x: Tensor,
    moments: Tensor,
    scale: Tensor | None,
    shift: Tensor | None,
    layer: Norm,
    residual: Tensor | None = None,
) -> Any:
    tensors = (channels_last(x), moments, *channel_terms(x, scale, shift))
    return operators.Normalize.apply(layer, *tensors, operand(residual, x.dtype))


def track(
    moments: Tensor, mean: Tensor, variance: Tensor, momentum: float, cells: Sequence[Any]
) -> None:
    """Through `data`, since PyTorch's own norm saves these, and leaves their version alone."""
    _norm.track((mean.data, variance.data, momentum), moments, math.prod(cells))


def stored(x: Tensor) -> Tensor:
    """Inductor must keep this in memory, where it would compute x again for each use of a cell."""
    return x.as_strided(x.shape, x.stride())


def affine_terms(
    mean: Tensor, variance: Tensor, scale: Tensor | None, shift: Tensor | None, eps: float
) -> tuple[Tensor, Tensor]:
    """A batch norm in evaluation is x * gain + offset."""
    gain = (widened(variance) + eps).rsqrt() * (1 if scale is None else scale)
    return stored(gain), stored((0 if shift is None else shift) - mean * gain)


def rescale(x: Tensor, **norm: Any) -> Tensor:
    gain, offset = (per_channel(term, x) for term in affine_terms(**norm))
    return (x * gain + offset).to(x.dtype)


def fold(w: Tensor, bias: Tensor | None, layer: Convolution, **norm: Any) -> tuple[Tensor, Tensor]:
    """The weight and the bias of the convolution that gives what `rescale` makes of this one."""
    gain, offset = affine_terms(**norm)
    if bias is not None:
        offset = offset + bias * gain
    if layer.is_transposed:  # whose weight is [groups * inputs, outputs, ...]
        gain = gain.view(layer.groups, 1, -1).expand(-1, w.shape[0] // layer.groups, -1)
    return w * gain.reshape(w.shape[0], -1, *[1] * (w.dim() - 2)), offset


def input_channels(w: Tensor, start: int, count: int) -> Tensor:
    return w.narrow(1, start, count)


def activate(x: Tensor, kind: str, parameters: Sequence[float]) -> Tensor:
    if (kind, *parameters) == ("clamp", 0, math.inf):
        return x.relu()
    return activated(x, None, kind, parameters)


def add(x: Tensor, y: Tensor) -> Tensor:
    return x + y


def concatenate(parts: Sequence[Tensor]) -> Tensor:
    return torch.cat([channels_last(part) for part in parts], 1)


def pad(x: Tensor, begin: Sequence[int], end: Sequence[int]) -> Any:
    """With zeros, along the spatial axes."""
    pairs = zip(begin[::-1], end[::-1], strict=True)
    return functional.pad(x, [width for pair in pairs for width in pair])


def resample(x: Tensor, function: str, arguments: Sequence[Any]) -> Any:
    with torch.autocast(x.device.type, enabled=False):
        return RESAMPLINGS[function](channels_last(x), *arguments)
