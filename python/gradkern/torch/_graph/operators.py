"""The operators that a compiled graph calls. Their results are channels-last.

All that is constant travels in one string, which is cheap to pass and to look up. Their
gradients are autograd functions, which tracing dissolves: a registered gradient would cost every
call a second trip through Python.
"""

import functools
import json
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from gradkern._params import Algorithm
from gradkern.torch import _conv
from gradkern.torch._fused import result_tells_slope
from gradkern.torch._internals import is_watched
from gradkern.torch._kernel import Kernel
from gradkern.torch._layout import empty_in, has_channels_inside
from gradkern.torch._operator import Function
from gradkern.torch._registry import LIBRARY

LAYOUT = "channels_last"
#: The number of groups whose cells share their moments in each sample, unless the batch does.
Sets = int | Literal["batch"]


class Convolution(NamedTuple):
    """Under the names that the extension has. The backward kernel lacks the last two."""

    stride: Sequence[int]
    padding: Sequence[int]
    padding_end: Sequence[int]
    dilation: Sequence[int]
    groups: int
    algorithm: Algorithm
    prologue: str = "identity"
    prologue_parameters: Sequence[float] = ()
    eps: float = 1e-5
    activation: str = "identity"
    activation_parameters: Sequence[float] = ()
    output_padding: Sequence[int] | None = None  #: which only a transposed layer has
    moments_for: Sets | None = None

    @property
    def is_transposed(self) -> bool:
        return self.output_padding is not None


class Norm(NamedTuple):
    sets: Sets
    eps: float
    activation: str = "identity"
    activation_parameters: Sequence[float] = ()


@functools.cache
def decoded(kind: Any, text: str) -> Any:
    return kind(*json.loads(text))


def bypass_dispatcher(operator: Any, kernel: Function) -> None:
    """The dispatcher converts every argument twice, which a compiled graph's plain tensors do not
    need. A release that no longer calls `_op` just keeps the slower way."""
    dispatched: Any = getattr(operator, "_op", None)

    def call(*arguments: Any, **keywords: Any) -> Any:
        if keywords or type(arguments[0]) is not Tensor or is_watched():
            return dispatched(*arguments, **keywords)
        return kernel(*arguments)

    operator._op = call


def define(schema: str, kernel: Function, fake: Function) -> Any:
    name = LIBRARY.define(schema, tags=[torch.Tag.needs_exact_strides])
    operator = getattr(torch.ops.gradkern, name).default
    bypass_dispatcher(operator, kernel)
    for device in ("CPU", "CUDA"):
        LIBRARY.impl(name, kernel, device)
    torch.library.register_fake(f"gradkern::{name}", fake, lib=LIBRARY)
    return operator


def present(results: Sequence[Tensor | None]) -> list[Tensor]:
    """An operator gives only the results that are wanted."""
    return [result for result in results if result is not None]


def spread(results: Sequence[Tensor], wanted: Sequence[bool]) -> list[Any]:
    """The inverse of `present`."""
    remaining = iter(results)
    return [next(remaining) if wish else None for wish in wanted]


def channels_last(x: Tensor) -> Tensor:
    return x if has_channels_inside(x) else x.movedim(1, -1).contiguous().movedim(-1, 1)


def fake_moments(x: Tensor, sets: Sets) -> Tensor:
    shape = (1, x.shape[1]) if sets == "batch" else (x.shape[0], sets)
    return x.new_empty((*shape, 2), dtype=torch.float64)


def fake_terms(*terms: Tensor | None) -> list[Tensor | None]:
    return [None if term is None else term.new_empty(term.shape) for term in terms]


def only(results: Sequence[Any], wanted: Sequence[bool]) -> list[Tensor]:
    return [result for result, wish in zip(results, wanted, strict=True) if wish]


PROLOGUE = "Tensor? scale, Tensor? shift, Tensor? moments"
FORWARD_NAMES = f"x w bias residual scale shift moments {' '.join(Convolution._fields)}"
BACKWARD_NAMES = f"dy x w y preactivation scale shift moments {' '.join(Convolution._fields[:-2])}"
FAMILIES = ("fused_conv", "fused_conv_transpose")
FORWARD = [Kernel(name, f"{FORWARD_NAMES} training layout tf32") for name in FAMILIES]
BACKWARD = [
    Kernel(f"{name}_backward", f"{BACKWARD_NAMES} training layout tf32") for name in FAMILIES
]


def conv_kernel(x: Tensor, w: Tensor, *rest: Any) -> list[Tensor]:
    *tensors, keeps_preactivation, text = rest
    layer = decoded(Convolution, text)
    outs = (True, layer.moments_for is not None, keeps_preactivation)
    options = (*layer, True, LAYOUT, _conv.uses_tf32(x, w.shape, layer.groups))
    return present(FORWARD[layer.is_transposed](outs, x, w, *tensors, *options))


def conv_fake(x: Tensor, w: Tensor, *rest: Any) -> list[Tensor]:
    *_, keeps_preactivation, text = rest
    layer = decoded(Convolution, text)
    if layer.is_transposed:
        shape = _conv.transpose_fake(x, w, None, layer.output_padding, *layer[:6]).shape
    else:
        shape = _conv.conv_fake(x, w, None, *layer[:6]).shape
    y = empty_in(shape, True, x)
    moments = None if layer.moments_for is None else fake_moments(y, layer.moments_for)
    return present([y, moments, empty_in(shape, True, x) if keeps_preactivation else None])


def conv_backward_kernel(dy: Tensor, x: Tensor, w: Tensor, *rest: Any) -> list[Tensor]:
    *tensors, wanted, text = rest
    layer = decoded(Convolution, text)
    outs = (wanted[0], wanted[1] and torch.empty_like(w), *wanted[2:])
    options = (*layer[:-2], True, LAYOUT, _conv.uses_tf32(x, w.shape, layer.groups))
    return present(BACKWARD[layer.is_transposed](outs, dy, x, w, *tensors, *options))


def conv_backward_fake(dy: Tensor, x: Tensor, w: Tensor, *rest: Any) -> list[Tensor]:
    *_, scale, shift, _, wanted, _ = rest
    dx, dresidual = (empty_in(like.shape, True, like) for like in (x, dy))
    results = (dx, torch.empty_like(w), dy.new_empty(dy.shape[1]), dresidual)
    return only([*results, *fake_terms(scale, shift)], wanted)


conv = define(
    f"graph_conv(Tensor x, Tensor w, Tensor? bias, Tensor? residual, {PROLOGUE}, "
    "bool keeps_preactivation, str layer) -> Tensor[]",
    conv_kernel,
    conv_fake,
)
conv_backward = define(
    "graph_conv_backward(Tensor dy, Tensor x, Tensor w, Tensor? y, Tensor? preactivation, "
    f"{PROLOGUE}, bool[] wanted, str layer) -> Tensor[]",
    conv_backward_kernel,
    conv_backward_fake,
)


class Convolve(torch.autograd.Function):
    """Takes the layer and the tensors of `conv`. Gives y, and its moments or `None`."""

    @staticmethod
    def forward(ctx: Any, layer: Convolution, *tensors: Any) -> tuple[Tensor, Tensor | None]:
        x, w, _, _, *prologue = tensors
        tells = result_tells_slope(layer.activation, layer.activation_parameters)
        keeps = not tells and any(ctx.needs_input_grad)
        results = conv(*tensors, keeps, json.dumps(layer))
        y, moments, preactivation = spread(results, (True, layer.moments_for is not None, keeps))
        ctx.layer, ctx.has_slope = layer, layer.activation != "identity"
        ctx.save_for_backward(
            x, w, y if tells and ctx.has_slope else None, preactivation, *prologue
        )
        ctx.mark_non_differentiable(*present([moments]))
        return y, moments

    @staticmethod
    def backward(ctx: Any, dy: Tensor, _: Any) -> tuple[Any, ...]:
        _, x, w, bias, residual, scale, shift, _ = ctx.needs_input_grad
        # The norm's gradients cannot be found without that of x.
        wanted = [x or scale or shift, w, bias, residual and ctx.has_slope, scale, shift]
        results, dy = [], channels_last(dy)
        if any(wanted):
            results = conv_backward(dy, *ctx.saved_tensors, wanted, json.dumps(ctx.layer))
        gradients = spread(results, wanted)
        if residual and not ctx.has_slope:
            gradients[3] = dy
        return None, *gradients, None


MEASURE = Kernel("measure_moments", "x norm")
NORM_NAMES = f"x moments scale shift residual {' '.join(Norm._fields[1:])} layout"
NORMALIZE = Kernel("normalize", NORM_NAMES)
BATCH_BACKWARD = Kernel("batch_norm_backward", f"dy {NORM_NAMES} training")
GROUP_BACKWARD = Kernel("group_norm_backward", f"dy {NORM_NAMES} groups")
NORM_TENSORS = "Tensor x, Tensor moments, Tensor? scale, Tensor? shift, Tensor? residual"


def normalize_kernel(*arguments: Any) -> Any:
    *tensors, text = arguments
    return NORMALIZE((True,), *tensors, *decoded(Norm, text)[1:], LAYOUT)[0]


def normalize_backward_kernel(*arguments: Any) -> list[Tensor]:
    *tensors, wanted, text = arguments
    sets, *options = decoded(Norm, text)
    kernel, last = (BATCH_BACKWARD, True) if sets == "batch" else (GROUP_BACKWARD, sets)
    return present(kernel(tuple(wanted), *tensors, *options, LAYOUT, last))


def normalize_backward_fake(_: Tensor, x: Tensor, *rest: Any) -> list[Tensor]:
    _, scale, shift, _, wanted, _ = rest
    dx, dresidual = (empty_in(x.shape, True, x) for _ in range(2))
    return only([dx, *fake_terms(scale, shift), dresidual], wanted)


measure = define(
    "graph_moments(Tensor x, str layer) -> Tensor",
    lambda x, text: MEASURE((True,), x, decoded(Norm, text).sets)[0],
    lambda x, text: fake_moments(x, decoded(Norm, text).sets),
)
normalize = define(
    f"graph_norm({NORM_TENSORS}, str layer) -> Tensor",
    normalize_kernel,
    lambda x, *_: empty_in(x.shape, True, x),
)
normalize_backward = define(
    f"graph_norm_backward(Tensor dy, {NORM_TENSORS}, bool[] wanted, str layer) -> Tensor[]",
    normalize_backward_kernel,
    normalize_backward_fake,
)


class Normalize(torch.autograd.Function):
    """Takes the layer and the tensors of `normalize`. The gradient of x includes the moments'."""

    @staticmethod
    def forward(ctx: Any, layer: Norm, *tensors: Any) -> Any:
        *others, residual = tensors
        ctx.text, ctx.has_slope = json.dumps(layer), layer.activation != "identity"
        ctx.save_for_backward(*others, residual if ctx.has_slope else None)
        return normalize(*tensors, ctx.text)

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Any, ...]:
        *_, scale, shift, residual = ctx.needs_input_grad
        wanted, dy = [True, scale, shift, residual and ctx.has_slope], channels_last(dy)
        results = normalize_backward(dy, *ctx.saved_tensors, wanted, ctx.text)
        dx, dscale, dshift, dresidual = spread(results, wanted)
        if residual and not ctx.has_slope:
            dresidual = dy
        return None, dx, None, dscale, dshift, dresidual


def track_kernel(
    running: Sequence[Tensor], moments: Sequence[Tensor], cells: Sequence[int], momentum: float
) -> None:
    """`running` has the means of some batch norms, and then their variances."""
    joined = torch.cat([*moments], 1)[0].T.to(running[0].dtype).flatten()
    found = joined.split([each.numel() for each in running])
    torch._foreach_mul_(found[len(cells) :], [each / (each - 1) for each in cells])
    torch._foreach_lerp_([*running], found, momentum)


def count_kernel(counters: Sequence[Tensor]) -> None:
    torch._foreach_add_([*counters], 1)


track = define(
    "graph_track(Tensor(a!)[] running, Tensor[] moments, int[] cells, float momentum) -> ()",
    track_kernel,
    lambda *_: None,
)
count = define("graph_count(Tensor(a!)[] counters) -> ()", count_kernel, lambda _: None)


def cast_fake(tensors: Sequence[Tensor], dtype: torch.dtype) -> list[Tensor]:
    return [torch.empty_like(x, dtype=dtype) for x in tensors]


def cast_kernel(tensors: Sequence[Tensor], dtype: torch.dtype) -> list[Tensor]:
    results = cast_fake(tensors, dtype)
    torch._foreach_copy_(results, tensors)
    return results


cast = define("graph_cast(Tensor[] tensors, ScalarType dtype) -> Tensor[]", cast_kernel, cast_fake)


class CastAll(torch.autograd.Function):
    """Takes a dtype, and tensors that all have another."""

    @staticmethod
    def forward(ctx: Any, dtype: torch.dtype, *tensors: Tensor) -> tuple[Tensor, ...]:
        results, ctx.dtype = cast(tensors, dtype), tensors[0].dtype
        ctx.mark_non_differentiable(*only(results, [not x for x in ctx.needs_input_grad[1:]]))
        ctx.set_materialize_grads(False)
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[Any, ...]:
        given = present(gradients)
        results = cast(given, ctx.dtype) if given else []
        return None, *spread(results, [gradient is not None for gradient in gradients])
