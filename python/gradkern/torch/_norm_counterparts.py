"""Our norms in the guise of those of `torch.nn.functional`: see `_counterparts`.

Our functions keep any layout and dtype. These give what a model that was written for PyTorch
expects: a result that is channels-last or else contiguous, and in the dtype of its autocast.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gradkern._params import Algorithm
from gradkern.torch import _norm
from gradkern.torch._crossover import has_plain_layout, is_worth_taking
from gradkern.torch._layout import is_channels_last
from gradkern.torch._registry import cast, is_autocast


def in_usual_layout(x: Tensor) -> Tensor:
    return x if is_channels_last(x) else x.contiguous()


def has_usual_dtypes(x: Tensor, terms: Sequence[Tensor | None], *, may_mix: bool = True) -> bool:
    """We take float32 for any of the terms. PyTorch takes it for all or none, if it `may_mix`."""
    dtypes = {term.dtype for term in terms if term is not None}
    return dtypes <= {x.dtype} or (may_mix and dtypes == {torch.float32})


def after_gpu_autocast(x: Tensor, *terms: Tensor | None) -> list[Any]:
    """On a GPU, autocast runs group and layer norm in float32."""
    if x.is_cuda and is_autocast(x):
        return [cast(tensor, torch.float32) for tensor in (x, *terms)]
    return [x, *terms]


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
) -> Tensor | None:
    running = [running_mean, running_var]
    # Evaluation is one pass, which PyTorch already makes at the speed of memory.
    if not training or not has_plain_layout(input):
        return None
    is_first = input.is_contiguous()
    # A GPU moves channels-first rows by single elements, unless they are whole packets of 16 bytes.
    is_ragged = is_first and math.prod(input.shape[2:]) * input.element_size() % 16 != 0
    race = {"is_close_race": input.is_cuda or not is_first, "loses_on_gpu": is_ragged}
    if not is_worth_taking(input, input.numel(), **race):
        return None
    if not has_usual_dtypes(input, (*running, weight, bias)):
        return None
    # PyTorch's kernel saves these, and yet updates them without raising their version. Were we to
    # raise it, an earlier call of this layer that PyTorch ran would fail in its backward.
    mean, variance = (x if x is None or x.requires_grad else x.data for x in running)
    return _norm.batch_norm(input, mean, variance, weight, bias, training, momentum, eps)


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
) -> Tensor | None:
    running = [running_mean, running_var]
    if not is_worth_taking(input, input.numel(), keeps_layout=False):
        return None
    if not has_usual_dtypes(input, (*running, weight, bias)):
        return None
    if not use_input_stats:  # PyTorch saves copies, so training may go on before the backward
        running = [None if x is None else x.clone() for x in running]
    mean, variance = running
    x = in_usual_layout(input)
    return _norm.instance_norm(x, mean, variance, weight, bias, use_input_stats, momentum, eps)


def group_norm(
    _: Algorithm,
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor | None:
    is_close_on_cpu = input.is_contiguous() or not input.requires_grad
    is_close = is_close_on_cpu if input.is_cpu else input.dim() < 5
    if not is_worth_taking(input, input.numel(), keeps_layout=input.is_cpu, is_close_race=is_close):
        return None
    if input.is_cpu and not has_plain_layout(input):
        return None
    x, weight, bias = after_gpu_autocast(input, weight, bias)
    if not has_usual_dtypes(x, (weight, bias), may_mix=x.is_cpu):
        return None
    return _norm.group_norm(in_usual_layout(x), num_groups, weight, bias, eps)


def layer_norm(
    _: Algorithm,
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor | None:
    if not is_worth_taking(input, input.numel(), is_close_race=True, loses_on_gpu=True):
        return None
    x, weight, bias = after_gpu_autocast(input, weight, bias)
    if not has_usual_dtypes(x, (weight, bias), may_mix=x.is_cpu):
        return None
    return _norm.layer_norm(x.contiguous(), normalized_shape, weight, bias, eps)


def rms_norm(
    _: Algorithm,
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    eps: float | None = None,
) -> Tensor | None:
    is_close = not input.requires_grad
    if not is_worth_taking(input, input.numel(), is_close_race=is_close, loses_on_gpu=True):
        return None
    if not input.is_contiguous():  # PyTorch's result would keep those strides
        return None
    # PyTorch's releases differ in the dtype that these give.
    if is_autocast(input) and input.element_size() == 2:
        return None
    if not has_usual_dtypes(input, [weight], may_mix=False):
        return None
    return _norm.rms_norm(input, normalized_shape, weight, eps)
