"""Max pooling."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gradkern._params import PerAxis
from gradkern.torch._kernel import Kernel
from gradkern.torch._layout import empty, layout, per_axis
from gradkern.torch._registry import (
    cast,
    define,
    differentiate,
    differentiate_either,
    is_autocast,
    ops,
    require_tensors,
)

# The last arguments of each operation, which are called `window` below.
WINDOW = "SymInt[] kernel, SymInt[] stride, SymInt[] padding, SymInt[] dilation, bool ceil_mode"
NAMES = ("kernel", "stride", "padding", "dilation", "ceil_mode")
FORWARD = Kernel("max_pool", f"x {' '.join(NAMES)} layout")
BACKWARD = Kernel("max_pool_backward", f"dy indices x {' '.join(NAMES)} layout")


def pooled_size(ceil: bool, n: int, kernel: int, stride: int, padding: int, dilation: int) -> Any:
    room = n + 2 * padding - dilation * (kernel - 1) - 1
    if not ceil:
        return room // stride + 1
    size = (room + stride - 1) // stride + 1
    starts_in_padding = (size - 1) * stride >= n + padding
    return size - 1 if starts_in_padding else size


def has_cells(sizes: Sequence[int], kernel: PerAxis, padding: PerAxis, dilation: PerAxis) -> bool:
    """Whether each window reaches the input. PyTorch refuses padding of more than half a kernel,
    and has indices of its own for a window whose taps step over the whole input."""
    if isinstance(kernel, int) and isinstance(padding, int) and dilation == 1:  # the usual case
        return 2 * padding <= kernel
    window = [per_axis("max_pool", "window", x, len(sizes)) for x in (kernel, padding, dilation)]
    return all(2 * p <= k and d <= n for n, k, p, d in zip(sizes, *window, strict=True))


def lift_window(
    kernel: PerAxis, stride: PerAxis | None, padding: PerAxis, dilation: PerAxis
) -> tuple[PerAxis, PerAxis, PerAxis, PerAxis]:
    """A 1-D window as a 2-D one of height 1, which is how PyTorch pools along one axis."""
    if stride is None or (isinstance(stride, (tuple, list)) and not stride):
        stride = kernel
    given = (kernel, stride, padding, dilation)
    (k,), (s,), (p,), (d,) = (per_axis("max_pool", "window", x, 1) for x in given)
    return (1, k), (1, s), (0, p), (1, d)


def pool_fake(x: Tensor, *window: Any, dtype: torch.dtype | None = None) -> Tensor:
    axes = zip(x.shape[2:], *window[:4], strict=True)
    sizes = [pooled_size(window[4], *axis) for axis in axes]
    if any(size < 1 for size in sizes):
        raise RuntimeError(f"max_pool: x is {list(x.shape)}, which is too small for a window")
    return empty([*x.shape[:2], *sizes], x, dtype=dtype)


def backward_kernel(dy: Tensor, indices: Tensor, shape: list[int], *window: Any) -> Any:
    return BACKWARD((True,), dy, indices, shape, *window, layout(indices))[0]


def save_winners(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(inputs[0], output[1])  # for x, see `must_save_as_pytorch`
    ctx.set_materialize_grads(False)
    ctx.shape, ctx.window = inputs[0].shape, inputs[1:]


def scatter(ctx: Any, dy: Tensor | None, _: None) -> tuple[Any, ...]:
    dx = None
    if dy is not None:
        dx = ops.max_pool_backward(dy, ctx.saved_tensors[1], ctx.shape, *ctx.window)
    return dx, *[None] * len(NAMES)


def scatter_by_aten(ctx: Any, dy: Tensor | None, _: None) -> tuple[Any, ...]:
    kernel, stride, padding, dilation, ceil_mode = ctx.window
    if dy is None or not has_cells(ctx.shape[2:], kernel, padding, dilation):
        return scatter(ctx, dy, None)
    x, indices = ctx.saved_tensors
    if x.dim() == 3:
        dy, x, indices = (tensor.unsqueeze(-2) for tensor in (dy, x, indices))
        kernel, stride, padding, dilation = lift_window(kernel, stride, padding, dilation)
    backward = getattr(torch.ops.aten, f"max_pool{x.dim() - 2}d_with_indices_backward")
    dx = backward(dy, x, kernel, stride, padding, dilation, ceil_mode, indices)
    return dx.squeeze(-2) if len(ctx.shape) == 3 else dx, *[None] * len(NAMES)


def gather(ctx: Any, gradient: Tensor) -> tuple[Any, ...]:
    """The transpose of the scatter. An index of -1 marks a window without a cell."""
    (indices,) = ctx.saved_tensors
    # The batching of `is_grads_batched` has a rule for `reshape`, but none for `flatten`.
    cells = gradient.reshape(*gradient.shape[:2], math.prod(gradient.shape[2:]))
    picked = cells.gather(2, indices.clamp(min=0).flatten(2)).view(indices.shape)
    return picked.masked_fill(indices < 0, 0), None, None, *[None] * len(NAMES)


define(
    f"max_pool(Tensor x, {WINDOW}) -> Tensor",
    lambda x, *window: FORWARD((True, False), x, *window, layout(x))[0],
    pool_fake,
)
define(
    f"max_pool_with_indices(Tensor x, {WINDOW}) -> (Tensor, Tensor)",
    lambda x, *window: tuple(FORWARD((True, True), x, *window, layout(x))),
    lambda *arguments: (pool_fake(*arguments), pool_fake(*arguments, dtype=torch.int64)),
)
define(
    f"max_pool_backward(Tensor dy, Tensor indices, SymInt[] shape, {WINDOW}) -> Tensor",
    backward_kernel,
    lambda dy, indices, shape, *_: empty(shape, indices, dtype=dy.dtype),
)
differentiate_either("max_pool_with_indices", save_winners, scatter, scatter_by_aten)
differentiate(
    "max_pool_backward", lambda ctx, inputs, output: ctx.save_for_backward(inputs[1]), gather
)


def save_input(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(inputs[0])
    ctx.window = inputs[1:]


def find_and_scatter(ctx: Any, dy: Tensor) -> tuple[Any, ...]:
    """For a graph that was traced without gradients, and so recorded no winners."""
    (x,) = ctx.saved_tensors
    _, indices = ops.max_pool_with_indices(x.detach(), *ctx.window)
    return ops.max_pool_backward(dy, indices, x.shape, *ctx.window), *[None] * len(NAMES)


differentiate("max_pool", save_input, find_and_scatter)


def max_pool(
    input: Tensor,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """`torch.nn.functional.max_pool1d`, `2d` or `3d`, on an input [N, C, spatial...]."""
    require_tensors(input)
    if input.dim() not in (3, 4, 5):
        raise ValueError(f"max_pool: input is {list(input.shape)}, but must be [N, C, 1 to 3 axes]")
    if stride is None or (isinstance(stride, (tuple, list)) and not stride):
        stride = kernel_size
    if input.is_cpu and input.dim() == 5 and not return_indices and is_autocast(input):
        input = cast(input, torch.float32)  # as PyTorch does, for these alone
    given = {"kernel_size": kernel_size, "stride": stride, "padding": padding, "dilation": dilation}
    window = [per_axis("max_pool", name, value, input.dim() - 2) for name, value in given.items()]
    if not return_indices and not (input.requires_grad and torch.is_grad_enabled()):
        return ops.max_pool(input, *window, ceil_mode)
    y, indices = ops.max_pool_with_indices(input, *window, ceil_mode)
    return (y, indices) if return_indices else y
