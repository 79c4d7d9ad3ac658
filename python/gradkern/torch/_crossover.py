"""From which size our norms, activations, poolings, upsampling and softmax repay their call.

These layers do little for each element, so the rule for each is a least number of elements. They
were measured on one and two threads of a Zen 5, and on an H200, where a training step must save
about 0.15 ms of the card's time. Every rule takes the arguments of its namesake in
`torch.nn.functional`.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gradkern._params import Factors, PerAxis
from gradkern.torch._layout import is_channels_last
from gradkern.torch._resample import NEAREST_MODES, interpolated_size
from gradkern.torch._verdict import (
    TINY,
    Least,
    Verdict,
    is_tiny,
    is_training,
    ours,
    settled,
    theirs,
    too_small,
)

# The least size in each family's best case.
BATCH_NORM = Least(18, 23)
INSTANCE_NORM = Least(14, 17)
GROUP_NORM = Least(18, 20)
ROW_NORM = Least(16, 24)
POOLING = Least(14, 24)
UPSAMPLING = Least(14, 23)
SOFTMAX = Least(16, 24)
ACTIVATION = 21  # on the CPU, for we take none on a GPU

EVALUATING = theirs("in evaluation it is one pass, which PyTorch makes at the speed of memory")
ACTIVATION_ON_GPU = theirs("on a GPU, PyTorch's activations run at the speed of memory")
CLOSE_RACE = theirs("for this shape and dtype, gradkern's kernel saves too little")


def from_size(elements: int, power: int) -> Verdict:
    if settled(elements) < 1 << power:
        return too_small(power)
    return ours(f"from 2^{power} elements, the faster kernel repays its call")


def for_gradient(x: Tensor) -> int:
    """On the CPU, a recorded call costs as much as a tensor that is 2^2 times larger saves."""
    return 2 if x.is_cpu and is_training(x) else 0


def is_last(x: Tensor) -> bool:
    return is_channels_last(x) and not x.is_contiguous()


def keeping_layout(x: Tensor, verdict: Verdict) -> Verdict:
    """For a function whose result PyTorch makes contiguous. We take a channels-last tensor of any
    size, or the layout of all later layers would depend on that size."""
    if not verdict.is_ours and is_last(x):
        return ours("PyTorch would lose the channels-last layout")
    return verdict


def has_wrong_pooling_gradient(x: Tensor, padding: PerAxis) -> bool:
    """On a GPU, PyTorch's channels-last `avg_pool2d` leaves the padding out of its backward pass
    (pytorch/pytorch#188344). Our norms keep that layout, and must not lead a model into this."""
    is_padded = any(padding) if isinstance(padding, Sequence) else padding != 0
    return is_padded and x.is_cuda and x.dim() == 4 and x.requires_grad and is_channels_last(x)


def batch_norm(
    input: Tensor,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    training: bool = False,
    *_: Any,
    **__: Any,
) -> Verdict:
    if not training:
        return EVALUATING
    if input.is_cuda and input.dtype != torch.bfloat16 and input.stride(1) == 1:  # as cuDNN likes
        return CLOSE_RACE
    is_close = input.dim() == 2 or (is_last(input) and (input.is_cpu or input.dim() == 4))
    return from_size(input.numel(), BATCH_NORM.on(input) + 2 * is_close)


def instance_norm(input: Tensor, *_: Any, **__: Any) -> Verdict:
    power = INSTANCE_NORM.on(input) + for_gradient(input)
    return keeping_layout(input, from_size(input.numel(), power))


def group_norm(input: Tensor, num_groups: int, *_: Any, **__: Any) -> Verdict:
    if input.is_cpu:  # where PyTorch's channels-last gradient is slow if a group fills no vector
        is_slow = is_last(input) and is_training(input) and input.shape[1] < 8 * num_groups
        return from_size(input.numel(), GROUP_NORM.cpu + (0 if is_slow else 2))
    # PyTorch gives each group of a sample one block of threads, which is slow only for a large one.
    verdict = from_size(input.numel(), GROUP_NORM.gpu)
    if verdict.is_ours and settled(math.prod(input.shape[1:]) // num_groups) < 1 << 17:
        verdict = too_small(17, "elements in a group")
    return keeping_layout(input, verdict)


def row_norm(x: Tensor, sizes: PerAxis, later: int) -> Verdict:
    """`later` raises the power on the CPU."""
    width = math.prod(sizes) if isinstance(sizes, Sequence) else sizes
    if x.is_cuda and settled(width) > 256:  # a row then fills PyTorch's block of threads
        return CLOSE_RACE
    return from_size(x.numel(), ROW_NORM.on(x) + later * x.is_cpu)


def layer_norm(input: Tensor, normalized_shape: PerAxis, *_: Any, **__: Any) -> Verdict:
    return row_norm(input, normalized_shape, 6 if is_training(input) else 2)


def rms_norm(input: Tensor, normalized_shape: PerAxis, *_: Any, **__: Any) -> Verdict:
    """On the CPU, PyTorch has no kernel for its gradient, but only a formula."""
    return row_norm(input, normalized_shape, 0 if is_training(input) else 4)


def activation(input: Tensor, *_: Any, **__: Any) -> Verdict:
    """PyTorch's kernel is as fast, but writes a large result to fresh pages."""
    return ACTIVATION_ON_GPU if input.is_cuda else from_size(input.numel(), ACTIVATION)


def softmax(input: Tensor, dim: int | None = None, *_: Any, **__: Any) -> Verdict:
    if input.is_cuda and dim in (-1, input.dim() - 1):
        return CLOSE_RACE
    return from_size(input.numel(), SOFTMAX.on(input) + for_gradient(input))


def max_pool(input: Tensor, *_: Any, **__: Any) -> Verdict:
    is_close = input.is_cpu and is_last(input)
    if is_close and is_training(input):
        return CLOSE_RACE
    return from_size(input.numel(), POOLING.on(input) + for_gradient(input) + 4 * is_close)


def local_pool(x: Tensor, later: int = 0) -> Verdict:
    """`later` is as for `row_norm`."""
    later = 8 if x.dim() == 4 and is_last(x) else later + for_gradient(x)
    verdict = from_size(x.numel(), POOLING.on(x) + later * x.is_cpu)
    return keeping_layout(x, verdict) if x.dim() == 5 else verdict


def avg_pool(
    input: Tensor, kernel_size: Any, stride: Any = None, padding: PerAxis = 0, *_: Any, **__: Any
) -> Verdict:
    if has_wrong_pooling_gradient(input, padding):
        return ours("PyTorch's gradient is wrong for a padded channels-last pooling")
    return local_pool(input)


def adaptive_avg_pool(input: Tensor, output_size: Any) -> Verdict:
    sizes = output_size if isinstance(output_size, Sequence) else [output_size]
    if any(size != 1 for size in sizes):
        return local_pool(input, later=2)
    if input.is_cuda or not is_training(input):
        return theirs("PyTorch's global pooling reads at the speed of memory")
    return from_size(input.numel(), POOLING.cpu + 4)


def interpolate(
    input: Tensor,
    size: PerAxis | None = None,
    scale_factor: Factors | None = None,
    mode: str = "nearest",
    *_: Any,
    **__: Any,
) -> Verdict:
    cells = interpolated_size(input, size, scale_factor)
    if mode == "area":
        return adaptive_avg_pool(input, cells)
    if is_tiny(input):
        return too_small(TINY.on(input))
    # PyTorch is best at the nearest cell: on the CPU in channels-last, and on a GPU otherwise.
    is_nearest = mode in NEAREST_MODES
    if input.is_cuda:
        later = (2 if is_last(input) else 4) * is_nearest
    elif is_last(input):
        if input.dim() == 4 and (is_nearest or not is_training(input)):
            return CLOSE_RACE
        later = 4 if mode == "trilinear" else 8
    else:
        later = for_gradient(input)
    elements = max(settled(input.numel()), settled(math.prod([*input.shape[:2], *cells])))
    return from_size(elements, UPSAMPLING.on(input) + later)
