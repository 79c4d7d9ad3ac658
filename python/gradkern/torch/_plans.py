"""Repeats a converted layer's call with all of its checks and choices made beforehand.

A training step on a GPU is often as long as the host takes to enqueue it, and there each Python
call counts. So once a convolution or a norm has run in the usual way, later calls of its signature
follow a *plan*, which goes straight to the kernels. A backward pass that anything is watching, or
that builds a graph, still takes the operator's own way.

A planner takes the algorithm, and the arguments of a call that has succeeded. It gives a function
that takes such arguments, or `None`.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from gradkern._params import Algorithm
from gradkern.torch import _conv, _gpu, _internals
from gradkern.torch._layout import arranged_like, empty, is_channels_last, layout
from gradkern.torch._norm_ops import NORMS
from gradkern.torch._operator import Function, as_function, recording
from gradkern.torch._registry import autocast_dtype, is_autocast, ops

ONE = (True,)
CASTS = {torch.bfloat16: Tensor.bfloat16, torch.float16: Tensor.half, torch.float32: Tensor.float}


def is_routine(dy: Tensor) -> bool:
    if torch.is_grad_enabled() or _internals.in_forward_mode():
        return False
    return recording((dy,)) is not None


class Plan:
    """What a call does with its x, weight and bias before they reach the kernel."""

    def __init__(self, tensors: Sequence[Tensor | None], dtype: torch.dtype | None) -> None:
        """`dtype` is what autocast casts them to."""
        given = [x for x in tensors if x is not None]
        self.records = torch.is_grad_enabled() and any(x.requires_grad for x in given)
        self.casts = [
            None
            if dtype is None or x is None or x.dtype in (dtype, torch.float64)
            else CASTS[dtype]
            for x in tensors
        ]

    def cast(self, x: Any, weight: Any, bias: Any) -> tuple[Any, Any, Any]:
        for_x, for_weight, for_bias = self.casts
        return (
            for_x(x) if for_x else x,
            for_weight(weight) if for_weight else weight,
            for_bias(bias) if for_bias else bias,
        )


class ConvPlan(Plan):
    def __init__(self, name: str, x: Tensor, w: Tensor, bias: Tensor | None, *params: Any) -> None:
        super().__init__((x, w, bias), autocast_dtype(x) if is_autocast(x) else None)
        self.operator, self.geometry = getattr(ops, name), params[-_conv.GEOMETRY_SIZE :]
        self.kernel = _conv.KERNELS[name]
        self.for_x = _conv.KERNELS[f"{name}_backward_input"]
        self.for_w = _conv.KERNELS[f"{name}_backward_weight"]
        self.x_shape, self.w_shape = tuple(x.shape), tuple(w.shape)
        self.x_layout, self.w_layout = layout(x), layout(w)
        self.params = (*params, layout(x, w))
        self.may_use_tf32 = not self.casts[0] and _conv.may_use_tf32(x, w.shape, self.geometry[4])

    def __call__(self, input: Any, weight: Any, bias: Any = None, *_: Any, **__: Any) -> Any:
        tensors = self.cast(input, weight, bias)
        return recorded_conv(*tensors, self) if self.records else self.forward(*tensors)

    def forward(self, x: Tensor, w: Tensor, bias: Tensor | None) -> Any:
        tf32 = self.may_use_tf32 and _gpu.convolves_in_tf32()
        return self.kernel(ONE, x, w, bias, *self.params, tf32)[0]


def conv_forward(ctx: Any, x: Tensor, w: Tensor, bias: Tensor | None, plan: ConvPlan) -> Any:
    ctx.save_for_backward(x, w)
    ctx.plan = plan
    return plan.forward(x, w, bias)


def conv_backward(ctx: Any, dy: Tensor) -> Any:
    plan = ctx.plan
    if not is_routine(dy):
        ctx.geometry = plan.geometry
        return plan.operator.backward(ctx, dy)
    (x, w), (needs_x, needs_w, needs_bias, _) = ctx.saved_tensors, ctx.needs_input_grad
    is_last, tf32 = is_channels_last(dy), plan.may_use_tf32 and _gpu.convolves_in_tf32()
    dx = dw = None
    if needs_x:
        order = "channels_last" if is_last else plan.w_layout
        (dx,) = plan.for_x(ONE, dy, w, plan.x_shape, *plan.geometry, order, tf32)
    if needs_w:
        order = "channels_last" if is_last else plan.x_layout
        (dw,) = plan.for_w(ONE, dy, x, plan.w_shape, *plan.geometry, order, tf32)
    return dx, dw, _conv.BACKWARD_BIAS(ONE, dy)[0] if needs_bias else None, None


class NormPlan(Plan):
    """For a norm that measures its own moments. `params` are its operator's."""

    def __init__(self, name: str, tensors: Sequence[Any], groups: int, eps: float) -> None:
        x = tensors[0]
        is_cast = name == "group_norm" and x.is_cuda and is_autocast(x)
        super().__init__(tensors, torch.float32 if is_cast else None)
        self.norm, self.operator = NORMS[name], getattr(ops, name)
        self.params, self.strides = (groups, eps, "identity", ()), x.stride()

    def run(self, x: Any, weight: Any, bias: Any, running: Any = (None, None, None)) -> Any:
        """`running` has the mean and the variance to update, and the momentum."""
        x, weight, bias = self.cast(x, weight, bias)
        if self.records:  # with the inputs of the operator, where they need a gradient
            return recorded_norm(x, weight, bias, None, None, None, (self, running))
        return self.forward(x, weight, bias, running)[0]

    def forward(self, x: Tensor, weight: Any, bias: Any, running: Any) -> list[Any]:
        mean, variance, momentum = running
        terms = (weight, bias, None, mean, variance)
        return self.norm.run_forward((True, True), x, *terms, *self.params, True, momentum)


def norm_forward(ctx: Any, x: Tensor, weight: Any, bias: Any, *rest: Any) -> Any:
    ctx.plan, running = rest[-1]
    y, moments = ctx.plan.forward(x, weight, bias, running)
    ctx.save_for_backward(x, weight, bias, None, None, None, moments)
    return y


def norm_backward(ctx: Any, dy: Tensor) -> Any:
    plan = ctx.plan
    if not is_routine(dy):
        ctx.params = plan.params
        return plan.operator.backward(ctx, dy)
    saved, needs = ctx.saved_tensors, ctx.needs_input_grad
    if dy.stride() != plan.strides:
        dy = arranged_like(dy, saved[0])
    outs = (True, needs[1], needs[2], False)
    gradients = plan.norm.run_backward(outs, dy, *saved[:-1], *plan.params, True, saved[-1])
    return *gradients, None, None, None


recorded_conv = as_function("planned_conv", conv_forward, conv_backward)
recorded_norm = as_function("planned_norm", norm_forward, norm_backward)


def convolution(name: str, read: Function) -> Function:
    def planner(
        algorithm: Algorithm, input: Tensor, weight: Tensor, *args: Any, **kwargs: Any
    ) -> Any:
        if input.dim() != weight.dim():
            return None
        return ConvPlan(name, input, weight, *read(weight, *args, **kwargs, algorithm=algorithm))

    return planner


def has_usual_strides(x: Tensor) -> bool:
    """Whether a norm's kernel by itself gives its result the strides of x."""
    is_ambiguous = x.shape[1] == 1 or x.numel() == x.shape[0] * x.shape[1]
    usual = empty(x.shape, torch.empty_like(x, device="meta"))
    return x.stride() == usual.stride() and not (is_ambiguous and x.dim() > 2)


def batch_norm(
    _: Algorithm,
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Function | None:
    if not has_usual_strides(input):
        return None
    run = NormPlan("batch_norm", (input, weight, bias), 1, eps).run

    def planned(
        input: Tensor,
        running_mean: Tensor | None,
        running_var: Tensor | None,
        weight: Tensor | None = None,
        bias: Tensor | None = None,
        training: bool = False,
        momentum: float = 0.1,
        eps: float = 1e-5,
    ) -> Any:
        kept = None if running_mean is None else momentum
        return run(input, weight, bias, (running_mean, running_var, kept))

    return planned


def instance_norm(
    _: Algorithm,
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Function | None:
    if running_mean is not None or not has_usual_strides(input):
        return None
    run = NormPlan("instance_norm", (input, weight, bias), 1, eps).run
    return lambda input, running_mean=None, running_var=None, weight=None, bias=None, *_, **__: run(
        input, weight, bias
    )


def group_norm(
    _: Algorithm,
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Function | None:
    if not has_usual_strides(input):
        return None
    run = NormPlan("group_norm", (input, weight, bias), num_groups, eps).run
    return lambda input, num_groups, weight=None, bias=None, *_, **__: run(input, weight, bias)


def deciding_arguments(function: Function, args: tuple[Any, ...]) -> tuple[Any, ...]:
    """Those of a call that its route and its plan depend on. A batch norm that keeps a cumulative
    average has a new momentum on every step, so all valid ones count as one."""
    if function is functional.batch_norm and len(args) > 6:
        momentum = args[6]
        if type(momentum) is float and 0 <= momentum <= 1:
            return *args[:6], 0.0, *args[7:]
    return args


def own_planners() -> dict[Function, Callable[..., Function | None]]:
    by_name: dict[str, Function] = {f.__name__: f for f in (batch_norm, instance_norm, group_norm)}
    for axes in (1, 2, 3):
        by_name[f"conv{axes}d"] = convolution("conv", _conv.conv_arguments)
        by_name[f"conv_transpose{axes}d"] = convolution("conv_transpose", _conv.transpose_arguments)
    return {getattr(functional, name): planner for name, planner in by_name.items()}


#: By PyTorch's function.
PLANNERS = own_planners()
