"""The layout of a layer's results, which is channels-last if an input is, and else contiguous."""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor

ODD_LAYOUT = "its input is neither contiguous nor channels-last"


def is_channels_last(x: Tensor) -> bool:
    if x.dim() == 4:
        sample, channel, row, cell = x.stride()
        return bool(channel == 1 and row > 1 and sample >= row >= cell > 0)
    if x.dim() == 5:
        sample, channel, plane, row, cell = x.stride()
        return bool(channel == 1 and plane > 1 and sample >= plane >= row >= cell > 0)
    return False


def has_plain_layout(x: Tensor) -> bool:
    """What layout PyTorch gives the result of any other tensor depends on its kernel."""
    return x.is_contiguous() or is_channels_last(x)


def layout(a: Tensor, b: Tensor | None = None) -> Literal["channels_first", "channels_last"]:
    is_last = is_channels_last(a) or (b is not None and is_channels_last(b))
    return "channels_last" if is_last else "channels_first"


def empty(shape: Sequence[int], *tensors: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """A fake result, in the layout of `tensors`."""
    order = torch.contiguous_format
    if layout(*tensors) == "channels_last":
        order = torch.channels_last if len(shape) == 4 else torch.channels_last_3d
    first = tensors[0]
    return torch.empty(shape, dtype=dtype or first.dtype, device=first.device, memory_format=order)


def refuse_array(operation: str, name: str, value: object) -> None:
    if getattr(value, "ndim", 0) > 0:
        raise TypeError(
            f"{operation}: {name} is an array, but must be a number or a tuple: use its tolist()"
        )


def per_axis(operation: str, name: str, value: int | Sequence[int], axes: int) -> list[int]:
    if isinstance(value, int):
        return [value] * axes
    # The test for a `Sequence` is slow, so the usual types come first.
    if isinstance(value, (tuple, list, Sequence)):
        values = [] if isinstance(value, str) else list(value)
    else:
        refuse_array(operation, name, value)
        if not hasattr(value, "__index__"):
            raise TypeError(f"{operation}: {name} is {value!r}, but must be one integer or {axes}")
        values = [value]
    if len(values) == axes:
        return values
    if len(values) != 1:
        raise ValueError(f"{operation}: {name} is {value!r}, but must be one integer or {axes}")
    return values * axes


def runs_like(x: Tensor, dense: Tensor) -> bool:
    """Whether x is contiguous along the axis along which `dense` is."""
    axes = zip(x.stride(), dense.stride(), dense.shape, strict=True)
    return all(own == 1 for own, other, size in axes if other == 1 and size > 1)


def arranged_like(x: Tensor | None, dense: Tensor) -> Tensor | None:
    """A GPU's kernels move single elements unless all of their tensors run along one axis, so there
    a broadcast or transposed one is copied first. One that does not fit is left to be refused."""
    if x is None or not x.is_cuda or x.stride() == dense.stride() or x.shape != dense.shape:
        return x
    if runs_like(x, dense):
        return x
    return torch.empty_like(dense, dtype=x.dtype, device=x.device).copy_(x)


def has_channels_inside(x: Tensor) -> bool:
    """`is_channels_last`, also for one spatial axis, where PyTorch has no such format."""
    if x.dim() != 3:
        return is_channels_last(x)
    return bool(x.stride(1) == 1 and x.stride(0) >= x.stride(2) > 1)


def empty_in(shape: Sequence[int], channels_last: bool, like: Tensor) -> Tensor:
    order = [0, *range(2, len(shape)), 1] if channels_last else [*range(len(shape))]
    return torch.empty_permuted(shape, order, dtype=like.dtype, device=like.device)


def arranged(x: Tensor, channels_last: bool) -> Tensor:
    """As `arranged_like`, for one of the two layouts."""
    if not x.is_cuda or x.stride(1 if channels_last else -1) == 1:
        return x
    return empty_in(x.shape, channels_last, x).copy_(x)
