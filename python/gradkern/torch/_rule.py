"""Which calls of `torch.nn.functional` are faster on our kernels.

The rule reads sizes, strides, dtypes, whether a gradient is needed, and the kind of processor or
card. It times nothing, so it gives the same verdict on every run. It takes fake tensors too.
"""

import sys
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from gradkern.torch import _conv_rule, _crossover
from gradkern.torch._internals import in_jit_trace
from gradkern.torch._operator import Function
from gradkern.torch._verdict import TINY, Least, Verdict, too_small


def kinds(*names: str) -> tuple[type, ...]:
    return tuple(getattr(nn, f"{name}{axes}d") for name in names for axes in (1, 2, 3))


BATCH_NORMS = kinds("BatchNorm", "LazyBatchNorm")
INSTANCE_NORMS = kinds("InstanceNorm", "LazyInstanceNorm")
CONVOLUTIONS = kinds("Conv", "ConvTranspose")
ACTIVATIONS = (nn.ReLU, nn.LeakyReLU, nn.SiLU, nn.GELU)
#: The smallest input that we take of these layers, unless its layout decides. For others, `TINY`.
LEAST: dict[tuple[type, ...], Least] = {
    BATCH_NORMS: _crossover.BATCH_NORM,
    INSTANCE_NORMS: _crossover.INSTANCE_NORM,
    (nn.GroupNorm,): _crossover.GROUP_NORM,
    (nn.LayerNorm, nn.RMSNorm): _crossover.ROW_NORM,
    kinds("MaxPool", "AvgPool", "AdaptiveAvgPool"): _crossover.POOLING,
    (nn.Softmax, nn.Softmax2d, nn.LogSoftmax): _crossover.SOFTMAX,
}
#: The layers of which we may take a channels-last input of any size.
LAYOUT_MATTERS = (
    *(*INSTANCE_NORMS, nn.GroupNorm),
    *(nn.AvgPool2d, nn.AvgPool3d, nn.AdaptiveAvgPool3d, nn.Upsample),
)


def own_rules() -> dict[Function, Function]:
    names = ("batch_norm", "instance_norm", "group_norm", "layer_norm", "rms_norm", "interpolate")
    by_name = {name: getattr(_crossover, name) for name in names}
    by_name |= dict.fromkeys(("relu", "leaky_relu", "silu", "gelu"), _crossover.activation)
    by_name["softmax"] = by_name["log_softmax"] = _crossover.softmax
    for axes in (1, 2, 3):
        by_name[f"conv{axes}d"] = _conv_rule.conv
        by_name[f"conv_transpose{axes}d"] = _conv_rule.conv_transpose
        by_name[f"max_pool{axes}d"] = by_name[f"max_pool{axes}d_with_indices"] = _crossover.max_pool
        by_name[f"avg_pool{axes}d"] = _crossover.avg_pool
        by_name[f"adaptive_avg_pool{axes}d"] = _crossover.adaptive_avg_pool
    return {getattr(functional, name): rule for name, rule in by_name.items()}


RULES = own_rules()


def judge(function: Function, *args: Any, **kwargs: Any) -> Verdict:
    """Who is the faster for `function(*args, **kwargs)`, which must be a call that we can run."""
    verdict: Verdict = RULES[function](*args, **kwargs)
    return verdict


class Floor(NamedTuple):
    """What `foregone` needs to know of a kind of layer."""

    #: For the CPU and then a GPU, the least elements, and the verdict on fewer.
    sizes: list[tuple[int, Verdict]]
    layout_matters: bool
    is_batch_norm: bool
    is_convolution: bool


def floor_of(kind: type) -> Floor:
    least = next((least for family, least in LEAST.items() if kind in family), TINY)
    sizes = [(1 << power, too_small(power)) for power in least]
    if kind in ACTIVATIONS:
        power = _crossover.ACTIVATION
        sizes = [(1 << power, too_small(power)), (sys.maxsize, _crossover.ACTIVATION_ON_GPU)]
    return Floor(sizes, kind in LAYOUT_MATTERS, kind in BATCH_NORMS, kind in CONVOLUTIONS)


def kept_under(layer: nn.Module, floor: Floor) -> tuple[int, ...] | None:
    """For the CPU and then a GPU, the elements under which `foregone` always has a verdict."""
    if floor.layout_matters:
        return None
    least = [size for size, _ in floor.sizes]
    if floor.is_convolution:
        return tuple(
            max(size, _conv_rule.least_input(layer, i == 1)) for i, size in enumerate(least)
        )
    return tuple(least)


def foregone(layer: nn.Module, floor: Floor, x: Any) -> Verdict | None:
    """Why PyTorch keeps a layer's call, if that is plain before the layer runs. Asking this costs
    a fraction of the way to `judge`, which would agree."""
    sizes, layout_matters, is_batch_norm, is_convolution = floor
    if is_batch_norm and not layer.training and layer.track_running_stats:
        return _crossover.EVALUATING
    if type(x) is not Tensor or in_jit_trace():
        return None
    least, verdict = sizes[1 if x.is_cuda else 0]
    if x.numel() < least and (not layout_matters or x.is_contiguous()):
        return verdict
    if is_convolution:
        return _conv_rule.foregone(layer, x)
    if is_batch_norm and x.dim() > 1 and not x.is_nested and x.layout == torch.strided:
        verdict = _crossover.batch_norm(x, None, None, training=True)
        return None if verdict.is_ours else verdict
    return None
