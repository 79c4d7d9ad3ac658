"""The calls of PyTorch that we understand.

Each function here has the parameters of PyTorch's, after the `Call`. It replaces the call by steps,
or lets it follow hidden tensors, or returns `False` to leave it alone.
"""

import inspect
import math
import operator
from collections.abc import Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import torch
from torch import fx
from torch.nn import functional

from gradkern._params import Algorithm
from gradkern.torch._conv import paddings
from gradkern.torch._graph import rules, steps
from gradkern.torch._graph.lifting import Lifting, axis_order
from gradkern.torch._graph.nodes import (
    add_step,
    are_constant,
    example,
    is_plain_tensor,
    is_static,
    outline,
)
from gradkern.torch._graph.operators import Convolution, Norm, Sets
from gradkern.torch._graph.overwritten import readers_of_overwritten_inputs
from gradkern.torch._layout import per_axis
from gradkern.torch._operator import Function
from gradkern.torch._resample import MODES


class Call(NamedTuple):
    lifting: Lifting
    node: fx.Node
    algorithm: Algorithm
    convolutions: set[fx.Node]  #: those of the graph that we take

    def follow(self, *operands: Any, in_place: bool = False) -> bool:
        return self.lifting.follow(self.node, operands, in_place)

    def define(self, step: Function, x: fx.Node, in_place: bool = False, **others: Any) -> bool:
        """By a step that keeps the dtype of the value of x. Where autocast would widen a 16-bit
        tensor for a norm or a resampling, it thus stays narrow."""
        value = self.lifting.image(x)
        arguments, dtype = {"x": value, **others}, outline(value).dtype
        return self.lifting.define(self.node, step, arguments, dtype, x if in_place else None)


def is_image(x: Any) -> bool:
    """Whether our kernels can take it for [N, C, spatial...]."""
    return is_plain_tensor(x) and 3 <= example(x).dim() <= 5 and rules.can_run(outline(x))


def convolution(call: Call, x: Any, w: Any, bias: Any, layer: Convolution) -> bool:
    lifting, y = call.lifting, outline(call.node)
    if call.node not in call.convolutions or min(*layer.padding, *layer.padding_end) < 0:
        return call.follow(x)
    tensors = {"x": lifting.image(x), "w": lifting.term(w), "bias": lifting.term(bias)}
    arguments = {**tensors, "layer": layer, "dtype": y.dtype}
    return lifting.define(call.node, steps.convolve, arguments, y.dtype)


def conv(
    call: Call,
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: Any = 1,
) -> bool:
    if not (are_constant(stride, padding, dilation, groups) and is_static(weight)):
        return call.follow(input)
    w = example(weight)
    stride, dilation = (per_axis("conv", "window", x, w.dim() - 2) for x in (stride, dilation))
    begin, end = paddings("conv", padding, w, stride, dilation)
    layer = Convolution(stride, begin, end, dilation, groups, call.algorithm)
    return convolution(call, input, weight, bias, layer)


def conv_transpose(
    call: Call,
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: Any = 1,
    dilation: Any = 1,
) -> bool:
    given = (stride, padding, padding, dilation, output_padding)
    if not are_constant(given, groups):
        return call.follow(input)
    axes = example(weight).dim() - 2
    *window, extra = (per_axis("conv_transpose", "window", x, axes) for x in given)
    return converted_conv(call, input, weight, bias, *window, groups, call.algorithm, extra=extra)


def converted_conv(
    call: Call, x: Any, w: Any, bias: Any, *geometry: Any, extra: Any = None
) -> bool:
    """Our own operator, which a converted layer calls."""
    if not are_constant(geometry, extra):
        return False
    return convolution(call, x, w, bias, Convolution(*geometry)._replace(output_padding=extra))


def converted_transpose(call: Call, x: Any, w: Any, bias: Any, extra: Any, *geometry: Any) -> bool:
    return converted_conv(call, x, w, bias, *geometry, extra=extra)


def linear(call: Call, input: Any, weight: Any, bias: Any = None) -> bool:
    lifting, w, y = call.lifting, outline(weight), outline(call.node)
    if not (len(w.shape) == 2 and is_static(weight) and rules.takes_linear(w, y)):
        return False
    if bias is not None and outline(bias).shape != w.shape[:1]:
        return False
    tensors = {"x": lifting.term(input), "w": lifting.term(weight), "bias": lifting.term(bias)}
    layer = Convolution([1], [0], [0], [1], 1, "direct")
    lifting.define(call.node, steps.linear, {**tensors, "layer": layer}, y.dtype)
    lifting.exposed(call.node)  # since its channels are not those of an image
    return True


def norm(
    call: Call, x: Any, terms: Sequence[Any], sets: Sets, eps: Any, running: Sequence[Any] = ()
) -> bool:
    """By the moments of x. `running` has the mean, the variance and the momentum to track them."""
    lifting, (mean, variance, momentum) = call.lifting, running or (None, None, None)
    if not (is_image(x) and are_constant(sets, eps, momentum) and eps > 0):
        return call.follow(x)
    is_tracked = mean is not None
    if is_tracked != (variance is not None) or (is_tracked and momentum is None):
        return call.follow(x)
    is_inside = lifting.is_hidden(x) or axis_order(example(x))[-1] == 1
    if not (is_inside and rules.takes_norm(outline(x), lifting.made_by(x, steps.convolve))):
        return call.follow(x)
    layer, value = Norm(sets, float(eps)), lifting.image(x)
    moments = add_step(lifting.graph, steps.measure, outline(x), x=value, layer=layer)
    if is_tracked:
        axes = [*([0] if sets == "batch" else []), *range(2, example(x).dim())]
        tracked = (lifting.exposed(mean), lifting.exposed(variance), momentum)
        cells = [size_of(value, axis, example(x).shape[axis]) for axis in axes]
        lifting.graph.call_function(steps.track, (moments, *tracked, cells))
    scale, shift = map(lifting.term, terms)
    return call.define(steps.normalize, x, moments=moments, scale=scale, shift=shift, layer=layer)


def size_of(x: fx.Node, axis: int, size: Any) -> Any:
    return size if isinstance(size, int) else x.graph.call_method("size", (x, axis))


def batch_norm(
    call: Call,
    input: Any,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    training: Any = False,
    momentum: Any = 0.1,
    eps: Any = 1e-5,
) -> bool:
    if training is True:
        running = (running_mean, running_var, momentum)
        return norm(call, input, (weight, bias), "batch", eps, running)
    if training is False and are_constant(eps) and call.lifting.made_by(input, steps.convolve):
        given = {"mean": running_mean, "variance": running_var, "scale": weight, "shift": bias}
        terms: dict[str, Any] = {name: call.lifting.term(x) for name, x in given.items()}
        return call.define(steps.rescale, input, **terms, eps=eps)
    return call.follow(input)


def instance_norm(
    call: Call,
    input: Any,
    running_mean: Any = None,
    running_var: Any = None,
    weight: Any = None,
    bias: Any = None,
    use_input_stats: Any = True,
    momentum: Any = 0.1,
    eps: Any = 1e-5,
) -> bool:
    if use_input_stats is not True or not is_static(input, slice(1, 2)):
        return call.follow(input)
    running = (running_mean, running_var, momentum)
    return norm(call, input, (weight, bias), example(input).shape[1], eps, running)


def group_norm(
    call: Call, input: Any, num_groups: Any, weight: Any = None, bias: Any = None, eps: Any = 1e-5
) -> bool:
    return norm(call, input, (weight, bias), num_groups, eps)


def activation(call: Call, x: Any, in_place: Any, kind: str, *parameters: Any) -> bool:
    if not (call.lifting.is_hidden(x) and are_constant(in_place)):
        return False
    if not (is_image(x) and are_constant(parameters) and not any(map(math.isnan, parameters))):
        return call.follow(x, in_place=in_place)
    return call.define(steps.activate, x, in_place, kind=kind, parameters=[*map(float, parameters)])


def relu(call: Call, input: Any, inplace: Any = False) -> bool:
    return hardtanh(call, input, 0, math.inf, inplace)


def relu6(call: Call, input: Any, inplace: Any = False) -> bool:
    return hardtanh(call, input, 0, 6, inplace)


def hardtanh(
    call: Call, input: Any, min_val: Any = -1, max_val: Any = 1, inplace: Any = False
) -> bool:
    return activation(call, input, inplace, "clamp", min_val, max_val)


def leaky_relu(call: Call, input: Any, negative_slope: Any = 0.01, inplace: Any = False) -> bool:
    return activation(call, input, inplace, "leaky_relu", negative_slope)


def elu(call: Call, input: Any, alpha: Any = 1, inplace: Any = False) -> bool:
    return activation(call, input, inplace, "elu", alpha)


def gelu(call: Call, input: Any, approximate: Any = "none") -> bool:
    return activation(call, input, False, "gelu" if approximate == "none" else "gelu_tanh")


def named_activation(kind: str, call: Call, input: Any, inplace: Any = False) -> bool:
    return activation(call, input, inplace, kind)


def pointwise(call: Call, input: Any, inplace: Any = False) -> bool:
    return are_constant(inplace) and call.follow(input, in_place=inplace)


def arithmetic(call: Call, input: Any, other: Any, *, inplace: bool = False) -> bool:
    return call.follow(input, other, in_place=inplace)


def are_alike(call: Call, operands: Sequence[Any]) -> bool:
    """Whether they are images of the result's rank and device, of which one is hidden."""
    if not (all(map(is_image, operands)) and any(map(call.lifting.is_hidden, operands))):
        return False
    y = example(call.node)
    return all((example(x).dim(), example(x).device) == (y.dim(), y.device) for x in operands)


def common_dtype(values: Sequence[fx.Node]) -> Any:
    return reduce(torch.promote_types, (outline(value).dtype for value in values))


def add(call: Call, input: Any, other: Any, *, inplace: bool = False) -> bool:
    lifting, operands = call.lifting, (input, other)
    if not are_alike(call, operands) or outline(input).shape != outline(other).shape:
        return call.follow(*operands, in_place=inplace)
    if inplace and not (
        lifting.is_hidden(input) and common_dtype(operands) == outline(input).dtype
    ):
        return call.follow(*operands, in_place=True)
    x, y = map(lifting.image, operands)
    overwrites = input if inplace else None
    return lifting.define(call.node, steps.add, {"x": x, "y": y}, common_dtype((x, y)), overwrites)


def cat(call: Call, tensors: Any, dim: Any = 0) -> bool:
    if not isinstance(tensors, (tuple, list)):
        return False
    if dim not in (1, 1 - example(call.node).dim()) or not are_alike(call, tensors):
        return call.follow(*tensors)
    if not all(is_static(x, slice(1, 2)) for x in tensors):
        return call.follow(*tensors)
    parts = [call.lifting.image(x) for x in tensors]
    return call.lifting.define(call.node, steps.concatenate, {"parts": parts}, common_dtype(parts))


def pad(call: Call, input: Any, pad: Any, mode: Any = "constant", value: Any = None) -> bool:
    if not (is_image(input) and are_constant(pad, value) and mode == "constant" and not value):
        return call.follow(input)
    missing = 2 * (example(input).dim() - 2) - len(pad)
    # A tensor that is not hidden is worth a copy only on its way to a convolution.
    feeds_convolutions = all(KNOWN.get(user.target) is conv for user in call.node.users)
    is_wanted = call.lifting.is_hidden(input) or feeds_convolutions
    if missing < 0 or min(pad, default=0) < 0 or not is_wanted:
        return call.follow(input)
    widths = [*pad, *[0] * missing][::-1]
    return call.define(steps.pad, input, begin=widths[1::2], end=widths[::2])


def resampling(call: Call, function: str, x: Any, *arguments: Any) -> bool:
    lifting = call.lifting
    sizes = (example(each) for each in call.node.all_input_nodes if each is not x)
    if not (lifting.is_hidden(x) and is_image(x)) or any(map(torch.is_tensor, sizes)):
        return False
    if not (rules.is_large(outline(x)) or rules.is_large(outline(call.node))):
        return False
    return call.define(steps.resample, x, function=function, arguments=arguments)


def interpolate(
    call: Call,
    input: Any,
    size: Any = None,
    scale_factor: Any = None,
    mode: Any = "nearest",
    align_corners: Any = None,
    recompute_scale_factor: Any = None,
    antialias: Any = False,
) -> bool:
    """PyTorch's kernels agree on the cells to read if the factors are whole, or the mode linear."""
    if are_constant(scale_factor, mode) and mode in MODES and antialias is False:
        if scale_factor is None:
            is_exact = mode.endswith("linear") and isinstance(size, (tuple, list, int))
        else:
            factors = scale_factor if isinstance(scale_factor, (tuple, list)) else [scale_factor]
            is_exact = all(factor == int(factor) for factor in factors)
        options = (size, scale_factor, mode, align_corners, recompute_scale_factor)
        if is_exact and resampling(call, "interpolate", input, *options):
            return True
    return call.follow(input)


def max_pool(
    axes: int,
    call: Call,
    input: Any,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: Any = False,
    return_indices: Any = False,
) -> bool:
    window = (kernel_size, stride, padding, dilation, ceil_mode)
    # With dilation, a window may step over the whole input.
    is_usual = are_constant(window) and set(per_axis("max_pool", "dilation", dilation, axes)) == {1}
    if is_usual and example(input).dim() == axes + 2:
        return resampling(call, "max_pool", input, *window) or call.follow(input)
    return call.follow(input)


def avg_pool(
    axes: int,
    call: Call,
    input: Any,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: Any = False,
    count_include_pad: Any = True,
    divisor_override: Any = None,
) -> bool:
    window = (kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override)
    if not (are_constant(window) and example(input).dim() == axes + 2):
        return False
    # On a GPU, PyTorch's gradient is wrong for a padded pooling of a channels-last tensor.
    is_padded = any(per_axis("avg_pool", "padding", padding, axes))
    return resampling(call, "avg_pool", input, *window) or (not is_padded and call.follow(input))


def of_first(call: Call, input: Any, *_: Any, **__: Any) -> bool:
    """A function that minds no layout, and changes nothing."""
    return call.follow(input)


def dropout(
    call: Call, input: Any, p: Any = 0.5, training: Any = True, inplace: Any = False
) -> bool:
    """One that drops anything is left alone, so that it draws the same cells as it did."""
    is_idle = training is False or (are_constant(p) and p == 0)
    return is_idle and call.lifting.is_hidden(input) and call.lifting.rename(call.node, input)


def conversion(call: Call, input: Any, *_: Any, **__: Any) -> bool:
    is_idle = example(call.node) is example(input)
    return is_idle and call.lifting.is_hidden(input) and call.lifting.rename(call.node, input)


def spellings(name: str, as_operator: str) -> list[Any]:
    """As a method, as a function, and as one of Python's operators."""
    return [name, getattr(torch, name, name), getattr(operator, as_operator, name)]


def known_calls() -> dict[Any, Function]:
    """By a node's target, which is a function or the name of a method."""
    known: dict[Any, Function] = {
        torch.ops.gradkern.conv.default: converted_conv,
        torch.ops.gradkern.conv_transpose.default: converted_transpose,
    }
    norms = (batch_norm, instance_norm, group_norm)
    for each in (*norms, relu, relu6, hardtanh, leaky_relu, elu, gelu, interpolate, pad, dropout):
        known[getattr(functional, each.__name__)] = each
    known[functional.linear] = linear
    for kind in ("silu", "hardswish"):
        known[getattr(functional, kind)] = partial(named_activation, kind)
    for axes in (1, 2, 3):
        known[getattr(functional, f"conv{axes}d")] = conv
        known[getattr(functional, f"conv_transpose{axes}d")] = conv_transpose
        known[getattr(functional, f"max_pool{axes}d")] = partial(max_pool, axes)
        known[getattr(functional, f"avg_pool{axes}d")] = partial(avg_pool, axes)
        known[getattr(functional, f"adaptive_avg_pool{axes}d")] = of_first
        known[getattr(functional, f"dropout{axes}d")] = dropout
    methods: dict[str, Function] = {"add": add, "sub": arithmetic, "mul": arithmetic}
    for name, method in (methods | {"relu": relu, "sigmoid": pointwise, "tanh": pointwise}).items():
        known |= dict.fromkeys(spellings(name, name), method)
        known |= dict.fromkeys(spellings(f"{name}_", f"i{name}"), partial(method, inplace=True))
    known |= dict.fromkeys((functional.hardsigmoid, functional.mish), pointwise)
    known |= dict.fromkeys((torch.prelu, torch.mean, "mean"), of_first)
    known |= dict.fromkeys((torch.cat, torch.concat), cat)
    known |= dict.fromkeys(("contiguous", "to", "float"), conversion)
    return known | {operator.truediv: arithmetic, torch._C._nn.pad: pad}


KNOWN = known_calls()


def understand(call: Call) -> bool:
    node, lifting = call.node, call.lifting
    if node.op not in ("call_function", "call_method") or not node.args:
        return False
    if node.target == "size" and lifting.is_hidden(node.args[0]):
        return lifting.inspect(node, node.args[0])
    function = KNOWN.get(node.target)
    tensors = [x for x in (node, *node.all_input_nodes) if isinstance(example(x), torch.Tensor)]
    if function is None or node not in tensors or "out" in node.kwargs:
        return False
    if not all(map(is_plain_tensor, tensors)):
        return False
    try:
        inspect.signature(function).bind(call, *node.args, **node.kwargs)
    except TypeError:  # an option that we do not know
        return False
    understood: bool = function(call, *node.args, **node.kwargs)
    return understood


def lift_calls(graph: fx.Graph, algorithm: Algorithm, convolutions: set[fx.Node] | None) -> None:
    """Without `convolutions` it replaces no call, and only marks those that may change a mode."""
    if convolutions is None:
        Lifting(graph).run(lambda _: False)
        return
    lifting, left = Lifting(graph), readers_of_overwritten_inputs(graph)
    lifting.run(
        lambda node: node not in left and understand(Call(lifting, node, algorithm, convolutions))
    )
