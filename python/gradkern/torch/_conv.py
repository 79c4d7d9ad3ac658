"""Convolution. Its three passes are one another's gradients, so it has derivatives of any order."""

from collections.abc import Sequence
from typing import Any, get_args

import torch
from torch import Tensor
from torch.nn import functional

from gradkern._params import Algorithm, PerAxis
from gradkern.torch._gpu import convolves_in_tf32
from gradkern.torch._kernel import Kernel
from gradkern.torch._layout import empty, layout, per_axis
from gradkern.torch._registry import (
    autocast_dtype,
    cast,
    define,
    differentiate,
    differentiate_either,
    is_autocast,
    must_save_as_pytorch,
    ops,
    require_tensors,
)

# The last arguments of each pass, which are called `geometry` below.
GEOMETRY = (
    "int[] stride, SymInt[] padding, SymInt[] padding_end, int[] dilation, int groups, "
    "str algorithm"
)
GEOMETRY_SIZE = len(GEOMETRY.split(","))
ALGORITHMS = get_args(Algorithm)
#: What each kernel takes after its own arguments.
OPTIONS = "stride padding padding_end dilation groups algorithm layout tf32"
KERNELS = {
    f"{family}{suffix}": Kernel(f"{family}{suffix}", f"{names} {OPTIONS}")
    for family, extra in (("conv", ""), ("conv_transpose", "output_padding"))
    for suffix, names in (
        ("", f"x w bias {extra}"),
        ("_backward_input", "dy w x_shape"),
        ("_backward_weight", "dy x w_shape"),
    )
}
BACKWARD_BIAS = Kernel("conv_backward_bias", "dy")


def may_use_tf32(x: Tensor, w_shape: Sequence[int], groups: int) -> bool:
    """PyTorch has a depthwise kernel of its own, which never does."""
    return x.dtype == torch.float32 and x.is_cuda and not (groups > 1 and w_shape[1] == 1)


def uses_tf32(x: Tensor, w_shape: Sequence[int], groups: int) -> bool:
    return may_use_tf32(x, w_shape, groups) and convolves_in_tf32()


def conv_kernel(x: Tensor, w: Tensor, bias: Tensor | None, *geometry: Any) -> Any:
    tf32 = uses_tf32(x, w.shape, geometry[4])
    return KERNELS["conv"]((True,), x, w, bias, *geometry, layout(x, w), tf32)[0]


def check_operands(x: Tensor, w: Tensor, channels: int) -> None:
    """Refuses while a graph is traced, as PyTorch does, and not only once it runs."""
    if x.shape[1] != channels or x.dtype != w.dtype or x.device != w.device:
        x_is, w_is = (f"{list(t.shape)} of {t.dtype} on {t.device}" for t in (x, w))
        raise RuntimeError(f"x is {x_is}, which does not suit a weight that is {w_is}")


def conv_fake(x: Tensor, w: Tensor, _: Tensor | None, *geometry: Any) -> Tensor:
    check_operands(x, w, w.shape[1] * geometry[4])
    axes = zip(x.shape[2:], w.shape[2:], *geometry[:4], strict=True)
    sizes = [(n + begin + end - d * (k - 1) - 1) // s + 1 for n, k, s, begin, end, d in axes]
    return empty([x.shape[0], w.shape[0], *sizes], x, w)


def transpose_kernel(
    x: Tensor, w: Tensor, bias: Tensor | None, extra: list[int], *geometry: Any
) -> Any:
    tf32 = uses_tf32(x, w.shape, geometry[4])
    return KERNELS["conv_transpose"]((True,), x, w, bias, extra, *geometry, layout(x, w), tf32)[0]


def transpose_fake(
    x: Tensor, w: Tensor, _: Tensor | None, extra: list[int], *geometry: Any
) -> Tensor:
    check_operands(x, w, w.shape[0])
    axes = zip(x.shape[2:], w.shape[2:], extra, *geometry[:4], strict=True)
    sizes = [(n - 1) * s + d * (k - 1) + 1 - begin - end + e for n, k, e, s, begin, end, d in axes]
    return empty([x.shape[0], w.shape[1] * geometry[4], *sizes], x, w)


def define_backward(name: str, factor: str) -> None:
    def kernel(dy: Tensor, other: Tensor, shape: list[int], *geometry: Any) -> Any:
        tf32 = uses_tf32(dy, other.shape if factor == "w" else shape, geometry[4])
        return KERNELS[name]((True,), dy, other, shape, *geometry, layout(dy, other), tf32)[0]

    schema = f"{name}(Tensor dy, Tensor {factor}, SymInt[] shape, {GEOMETRY}) -> Tensor"
    define(schema, kernel, lambda dy, other, shape, *_: empty(shape, dy, other))


def pad_excess(x: Tensor, begin: Sequence[int], end: Sequence[int]) -> Tensor:
    """PyTorch's kernels pad both ends alike, so it appends the rest of an uneven padding to x."""
    pads = [pad for b, e in zip(begin[::-1], end[::-1], strict=True) for pad in (0, e - b)]
    return functional.pad(x, pads) if any(pads) else x


class Family:
    """The passes of a plain or a transposed layer. From two of x, w and y, each gives the third."""

    def __init__(self, name: str) -> None:
        self.transposed = name == "conv_transpose"
        define_backward(f"{name}_backward_input", "w")
        define_backward(f"{name}_backward_weight", "x")
        self.passes = {
            "y": getattr(ops, name),
            "x": getattr(ops, f"{name}_backward_input"),
            "w": getattr(ops, f"{name}_backward_weight"),
        }
        self.differentiate(name, "x", "w", result="y")
        self.differentiate(f"{name}_backward_input", "y", "w", result="x")
        self.differentiate(f"{name}_backward_weight", "y", "x", result="w")

    def solve(
        self, role: str, shape: Sequence[int], known: dict[str, Tensor], geometry: Sequence[Any]
    ) -> Any:
        if role != "y":
            return self.passes[role](
                known["y"], known["w" if role == "x" else "x"], shape, *geometry
            )
        x, w = known["x"], known["w"]
        if not self.transposed:
            return self.passes["y"](x, w, None, *geometry)
        # Output padding adds cells at the end and changes no other, so take the most, and crop.
        most = [max(s, d) - 1 for s, d in zip(geometry[0], geometry[3], strict=True)]
        y = self.passes["y"](x, w, None, most, *geometry)
        return y[(..., *(slice(size) for size in shape[2:]))]

    def solve_by_aten(
        self, roles: set[str], known: dict[str, Tensor], geometry: Sequence[Any]
    ) -> dict[str, Tensor]:
        """Each of `roles`, which may include "bias", from the other tensors in `known`."""
        stride, begin, end, dilation, groups, _ = geometry
        x, w, y = pad_excess(known["x"], begin, end), known["w"], known["y"]
        extra = [0] * len(stride)
        if self.transposed:
            axes = zip(y.shape[2:], x.shape[2:], w.shape[2:], stride, begin, dilation, strict=True)
            extra = [m - ((n - 1) * s + d * (k - 1) + 1 - 2 * p) for m, n, k, s, p, d in axes]
        params = (stride, begin, dilation, self.transposed, extra, groups)
        solved = {}
        if "y" in roles:
            solved["y"] = torch.ops.aten.convolution(x, w, None, *params)
        if any(mask := [role in roles for role in ("x", "w", "bias")]):
            results = torch.ops.aten.convolution_backward(y, x, w, [y.shape[1]], *params, mask)
            solved.update(zip(("x", "w", "bias"), results, strict=True))
        if "x" in roles:
            solved["x"] = pad_excess(solved["x"], end, begin)  # which crops
        return solved

    def differentiate(self, name: str, first: str, second: str, result: str) -> None:
        def setup(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
            # Both, even if one is not needed: see `must_save_as_pytorch`.
            ctx.save_for_backward(inputs[0], inputs[1])
            ctx.geometry = inputs[-GEOMETRY_SIZE:]

        def backward(ctx: Any, gradient: Tensor) -> tuple[Any, ...]:
            (a, b), needs = ctx.saved_tensors, ctx.needs_input_grad
            known = {first: a, second: b, result: gradient}
            gradients: list[Any] = [None] * len(needs)
            if needs[0]:
                gradients[0] = self.solve(first, a.shape, known, ctx.geometry)
            if needs[1]:
                gradients[1] = self.solve(second, b.shape, known, ctx.geometry)
            if result == "y" and needs[2]:
                gradients[2] = ops.conv_backward_bias(gradient)
            return tuple(gradients)

        def aten_backward(ctx: Any, gradient: Tensor) -> tuple[Any, ...]:
            known = dict(zip((first, second, result), (*ctx.saved_tensors, gradient), strict=True))
            inputs = (first, second, "bias") if result == "y" else (first, second)
            wanted = {i: role for i, role in enumerate(inputs) if ctx.needs_input_grad[i]}
            solved = self.solve_by_aten(set(wanted.values()), known, ctx.geometry)
            count = len(ctx.needs_input_grad)
            return tuple(solved[wanted[i]] if i in wanted else None for i in range(count))

        differentiate_either(name, setup, backward, aten_backward)


def save_shape(ctx: Any, inputs: tuple[Tensor], output: Tensor) -> None:
    ctx.shape = inputs[0].shape


define(f"conv(Tensor x, Tensor w, Tensor? bias, {GEOMETRY}) -> Tensor", conv_kernel, conv_fake)
define(
    f"conv_transpose(Tensor x, Tensor w, Tensor? bias, SymInt[] extra, {GEOMETRY}) -> Tensor",
    transpose_kernel,
    transpose_fake,
)
define(
    "conv_backward_bias(Tensor dy) -> Tensor",
    lambda dy: BACKWARD_BIAS((True,), dy)[0],
    lambda dy: dy.new_empty(dy.shape[1]),
)
differentiate(
    "conv_backward_bias",
    save_shape,
    lambda ctx, gradient: gradient.reshape(-1, *[1] * (len(ctx.shape) - 2)).expand(ctx.shape),
)
Family("conv")
Family("conv_transpose")


def apply(op: Any, x: Tensor, w: Tensor, bias: Tensor | None, *rest: Any) -> Tensor:
    if is_autocast(x):
        dtype = autocast_dtype(x)
        x, w, bias = cast(x, dtype), cast(w, dtype), cast(bias, dtype)
    unbatched = x.dim() == w.dim() - 1
    y: Tensor = op(x.unsqueeze(0) if unbatched else x, w, bias, *rest)
    return y.squeeze(0) if unbatched else y


def check_algorithm(operation: str, algorithm: Algorithm) -> None:
    if algorithm not in ALGORITHMS:
        raise ValueError(
            f"{operation}: algorithm is {algorithm!r}, but must be one of {ALGORITHMS}"
        )


def spatial_axes(operation: str, x: Tensor, w: Tensor, bias: Tensor | None) -> int:
    require_tensors(x, w, bias)
    if w.dim() not in (3, 4, 5):
        raise ValueError(f"{operation}: weight is {list(w.shape)}, but must have 3, 4 or 5 axes")
    axes: int = w.dim() - 2
    return axes


def paddings(
    operation: str, padding: PerAxis | str, w: Tensor, stride: list[int], dilation: list[int]
) -> tuple[list[int], list[int]]:
    """Before and after each axis."""
    axes = len(stride)
    if not isinstance(padding, str):
        both = per_axis(operation, "padding", padding, axes)
        return both, both
    if padding == "valid":
        return [0] * axes, [0] * axes
    if padding != "same" or stride != [1] * axes:
        raise ValueError(
            f"{operation}: padding is {padding!r}, but must be integers, 'valid', or with stride 1 "
            "'same'"
        )
    totals = [d * (k - 1) for d, k in zip(dilation, w.shape[2:], strict=True)]
    return [total // 2 for total in totals], [total - total // 2 for total in totals]


def conv_arguments(
    weight: Tensor,
    bias: Tensor | None = None,
    stride: PerAxis = 1,
    padding: PerAxis | str = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    *,
    algorithm: Algorithm,
) -> tuple[Any, ...]:
    """The operator's arguments after the weight, from PyTorch's."""
    axes = weight.dim() - 2
    stride = per_axis("conv", "stride", stride, axes)
    dilation = per_axis("conv", "dilation", dilation, axes)
    begin, end = paddings("conv", padding, weight, stride, dilation)
    return bias, stride, begin, end, dilation, groups, algorithm


def transpose_arguments(
    weight: Tensor,
    bias: Tensor | None = None,
    stride: PerAxis = 1,
    padding: PerAxis = 0,
    output_padding: PerAxis = 0,
    groups: int = 1,
    dilation: PerAxis = 1,
    *,
    algorithm: Algorithm,
) -> tuple[Any, ...]:
    axes = weight.dim() - 2
    extra = per_axis("conv_transpose", "output_padding", output_padding, axes)
    stride = per_axis("conv_transpose", "stride", stride, axes)
    padding = per_axis("conv_transpose", "padding", padding, axes)
    dilation = per_axis("conv_transpose", "dilation", dilation, axes)
    return bias, extra, stride, padding, padding, dilation, groups, algorithm


def conv(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: PerAxis = 1,
    padding: PerAxis | str = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    *,
    algorithm: Algorithm = "automatic",
) -> Tensor:
    """`torch.nn.functional.conv1d`, `conv2d` or `conv3d`, as the weight's axes say.

    `algorithm` is "automatic", "direct" or "winograd", and holds for the gradients too.
    """
    check_algorithm("conv", algorithm)
    spatial_axes("conv", input, weight, bias)
    given = (bias, stride, padding, dilation, groups)
    _, stride, begin, end, *rest = conv_arguments(weight, *given, algorithm=algorithm)
    if begin != end and must_save_as_pytorch():
        input, end = pad_excess(input, begin, end), begin
    return apply(ops.conv, input, weight, bias, stride, begin, end, *rest)


def conv_transpose(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: PerAxis = 1,
    padding: PerAxis = 0,
    output_padding: PerAxis = 0,
    groups: int = 1,
    dilation: PerAxis = 1,
    *,
    algorithm: Algorithm = "automatic",
) -> Tensor:
    """`torch.nn.functional.conv_transpose1d`, `2d` or `3d`, as the weight's axes say.

    `algorithm` is as for `conv`.
    """
    check_algorithm("conv_transpose", algorithm)
    spatial_axes("conv_transpose", input, weight, bias)
    given = (bias, stride, padding, output_padding, groups, dilation)
    arguments = transpose_arguments(weight, *given, algorithm=algorithm)
    return apply(ops.conv_transpose, input, weight, *arguments)
