"""Which calls of a converted norm, average pooling or upsampling repay the cost of ours.

These layers do little for each element, so on a small tensor the cost of a call from Python is more
than a faster kernel saves. The rule reads only sizes, strides and whether a gradient is needed, so
a run can be repeated exactly.
"""

import math
from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from gradkern._params import PerAxis
from gradkern.torch import _internals
from gradkern.torch._layout import is_channels_last
from gradkern.torch._registry import must_save_as_pytorch

#: The fewest elements that we take, as measured on a Zen 5 and on an H200.
LEAST_ON_CPU = 1 << 18
LEAST_ON_GPU = 1 << 25
#: Where PyTorch's kernel is about as fast as ours, a tensor must be so many times larger.
CLOSE_RACE_FACTOR = 16
#: Where PyTorch's GPU kernel is the faster one, no size repays ours.
LEAST_IN_A_LOST_RACE = math.inf
BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)
# Whatever the input's layout, PyTorch gives these layers' results the one that we would.
SAME_LAYOUT = (
    *(*BATCH_NORMS, nn.LayerNorm, nn.RMSNorm),
    *(nn.AvgPool1d, nn.AvgPool2d, nn.AdaptiveAvgPool1d, nn.AdaptiveAvgPool2d),
)


def is_small(x: Tensor, elements: int) -> bool:
    return elements < (LEAST_ON_GPU if x.is_cuda else LEAST_ON_CPU)


def is_worth_taking(
    x: Tensor,
    elements: int,
    *,
    keeps_layout: bool = True,
    is_close_race: bool = False,
    loses_on_gpu: bool = False,
) -> bool:
    """Unless PyTorch's function `keeps_layout`, we take a channels-last tensor of any size, or the
    layout of all later layers would depend on that size."""
    if must_save_as_pytorch():  # which saves other tensors in each release and on each device
        return False
    if loses_on_gpu and x.is_cuda and elements < LEAST_IN_A_LOST_RACE:
        return False
    if not is_small(x, elements // CLOSE_RACE_FACTOR if is_close_race else elements):
        return True
    return not keeps_layout and is_channels_last(x) and not x.is_contiguous()


def has_plain_layout(x: Tensor) -> bool:
    """What layout PyTorch gives the result of any other tensor depends on its kernel."""
    return x.is_contiguous() or is_channels_last(x)


def has_wrong_pooling_gradient(x: Tensor, padding: PerAxis) -> bool:
    """On a GPU, PyTorch's channels-last `avg_pool2d` leaves the padding out of its backward pass
    (pytorch/pytorch#188344). Our norms keep that layout, and must not lead a model into this."""
    is_padded = any(padding) if isinstance(padding, Sequence) else padding != 0
    return is_padded and x.is_cuda and x.requires_grad and is_channels_last(x)


def is_plainly_not_worth_taking(layer: nn.Module, x: Any) -> bool:
    """Asking this of a layer spares most calls that PyTorch keeps the cost of being rerouted."""
    if isinstance(layer, BATCH_NORMS) and not layer.training and layer.running_mean is not None:
        return True
    if type(x) is not Tensor or _internals.in_jit_trace() or not is_small(x, x.numel()):
        return False
    if isinstance(layer, nn.Upsample):  # whose result may be large
        return False
    if isinstance(layer, nn.AvgPool2d) and has_wrong_pooling_gradient(x, layer.padding):
        return False
    return isinstance(layer, SAME_LAYOUT) or bool(x.is_contiguous())
