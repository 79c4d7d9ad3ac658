"""Our norms in the guise of those of `torch.nn.functional`: see `_counterparts`.

Our functions keep any layout and dtype. These give what a model that was written for PyTorch
expects: a result that is channels-last or else contiguous, and in the dtype of its autocast.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gradkern._params import Algorithm
from gradkern.torch import _norm
from gradkern.torch._crossover import EVALUATING
from gradkern.torch._layout import ODD_LAYOUT, has_plain_layout, is_channels_last
from gradkern.torch._registry import SAVED, cast, is_autocast, must_save_as_pytorch

MIXED = "its parameters have other dtypes than PyTorch takes"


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
) -> Tensor | str:
    running = [running_mean, running_var]
    if not training:
        return EVALUATING.reason
    if must_save_as_pytorch():
        return SAVED
    if not has_plain_layout(input):
        return ODD_LAYOUT
    if not has_usual_dtypes(input, (*running, weight, bias)):
        return MIXED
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
) -> Tensor | str:
    running = [running_mean, running_var]
    if must_save_as_pytorch():
        return SAVED
    if not has_usual_dtypes(input, (*running, weight, bias)):
        return MIXED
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
) -> Tensor | str:
    if must_save_as_pytorch():
        return SAVED
    if input.is_cpu and not has_plain_layout(input):
        return ODD_LAYOUT
    x, weight, bias = after_gpu_autocast(input, weight, bias)
    if not has_usual_dtypes(x, (weight, bias), may_mix=x.is_cpu):
        return MIXED
    return _norm.group_norm(in_usual_layout(x), num_groups, weight, bias, eps)


def layer_norm(
    _: Algorithm,
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor | str:
    if must_save_as_pytorch():
        return SAVED
    x, weight, bias = after_gpu_autocast(input, weight, bias)
    if not has_usual_dtypes(x, (weight, bias), may_mix=x.is_cpu):
        return MIXED
    return _norm.layer_norm(x.contiguous(), normalized_shape, weight, bias, eps)


def rms_norm(
    _: Algorithm,
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    eps: float | None = None,
) -> Tensor | str:
    if must_save_as_pytorch():
        return SAVED
    if not input.is_contiguous():  # PyTorch's result would keep those strides
        return "its input is not contiguous"
    if is_autocast(input) and input.element_size() == 2:
        return "PyTorch's releases differ in the dtype that autocast gives it"
    if not has_usual_dtypes(input, [weight], may_mix=False):
        return MIXED
    return _norm.rms_norm(input, normalized_shape, weight, eps)
