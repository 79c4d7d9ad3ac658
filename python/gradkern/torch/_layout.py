"""The layout of a layer's results, which follows PyTorch's so that `view` works where it did."""

import itertools
from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor


def is_channels_last(x: Tensor) -> bool:
    if x.dim() not in (4, 5) or x.stride(1) != 1 or x.stride(2) <= 1:
        return False
    outer = [x.stride(axis) for axis in (0, *range(2, x.dim()))]
    return all(a >= b > 0 for a, b in itertools.pairwise(outer))


def layout(*tensors: Tensor) -> Literal["channels_first", "channels_last"]:
    return "channels_last" if any(map(is_channels_last, tensors)) else "channels_first"


def empty(shape: Sequence[int], *tensors: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """A fake result, in the layout of `tensors`."""
    order = torch.contiguous_format
    if layout(*tensors) == "channels_last":
        order = torch.channels_last if len(shape) == 4 else torch.channels_last_3d
    first = tensors[0]
    return torch.empty(shape, dtype=dtype or first.dtype, device=first.device, memory_format=order)


def per_axis(operation: str, name: str, value: int | Sequence[int], axes: int) -> list[int]:
    if isinstance(value, int):
        return [value] * axes
    # The test for a `Sequence` is slow, so the usual types come first.
    values = list(value) if isinstance(value, (tuple, list, Sequence)) else [value]
    if isinstance(value, str) or len(values) not in (1, axes):
        raise ValueError(f"{operation}: {name} is {value!r}, but must be one integer or {axes}")
    return values if len(values) == axes else values * axes
