"""From which size our norms, poolings, upsampling and softmax repay the cost of their call.

These layers do little for each element, so the rule for each is a least number of elements. They
were measured on a Zen 5 and on an H200, where a training step must save about 0.15 ms of the card's
time. Every rule takes the arguments of its namesake in `torch.nn.functional`.
"""

import math
from collections.abc import Sequence
from typing import Any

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

EVALUATING = theirs("in evaluation it is one pass, which PyTorch makes at the speed of memory")
AS_FAST = theirs("PyTorch's kernel is as fast for this shape")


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
    is_close = input.dim() == 2 or (is_last(input) and (input.is_cpu or input.dim() == 4))
    return from_size(input.numel(), BATCH_NORM.on(input) + 2 * is_close)


def instance_norm(input: Tensor, *_: Any, **__: Any) -> Verdict:
    power = INSTANCE_NORM.on(input) + for_gradient(input)
    return keeping_layout(input, from_size(input.numel(), power))


def group_norm(input: Tensor, num_groups: int, *_: Any, **__: Any) -> Verdict:
    if input.is_cpu:
        return from_size(
            input.numel(), GROUP_NORM.cpu + max(for_gradient(input), 2 * is_last(input))
        )
    # PyTorch gives each group of a sample one block of threads, which is slow only for a large one.
    verdict = from_size(input.numel(), GROUP_NORM.gpu)
    if verdict.is_ours and settled(math.prod(input.shape[1:]) // num_groups) < 1 << 17:
        verdict = too_small(17, "elements in a group")
    return keeping_layout(input, verdict)


def row_norm(x: Tensor, sizes: PerAxis, later: int) -> Verdict:
    width = math.prod(sizes) if isinstance(sizes, Sequence) else sizes
    if x.is_cuda and settled(width) > 256:  # a row then fills PyTorch's block of threads
        return AS_FAST
    return from_size(x.numel(), ROW_NORM.on(x) + later)


def layer_norm(input: Tensor, normalized_shape: PerAxis, *_: Any, **__: Any) -> Verdict:
    return row_norm(input, normalized_shape, for_gradient(input))


def rms_norm(input: Tensor, normalized_shape: PerAxis, *_: Any, **__: Any) -> Verdict:
    """On the CPU, PyTorch has no kernel for its gradient, but only a formula."""
    return row_norm(input, normalized_shape, 2 * (input.is_cpu and not is_training(input)))


def softmax(input: Tensor, dim: int | None = None, *_: Any, **__: Any) -> Verdict:
    if input.is_cuda and dim in (-1, input.dim() - 1):
        return AS_FAST
    return from_size(input.numel(), SOFTMAX.on(input) + for_gradient(input))


def max_pool(input: Tensor, *_: Any, **__: Any) -> Verdict:
    is_close = input.is_cpu and is_last(input)
    if is_close and is_training(input):
        return AS_FAST
    return from_size(input.numel(), POOLING.on(input) + for_gradient(input) + 2 * is_close)


def local_pool(x: Tensor) -> Verdict:
    if x.dim() == 5:
        return keeping_layout(x, from_size(x.numel(), POOLING.on(x) + for_gradient(x)))
    return from_size(x.numel(), POOLING.on(x) + (6 if x.is_cpu and is_last(x) else for_gradient(x)))


def avg_pool(
    input: Tensor, kernel_size: Any, stride: Any = None, padding: PerAxis = 0, *_: Any, **__: Any
) -> Verdict:
    if has_wrong_pooling_gradient(input, padding):
        return ours("PyTorch's gradient is wrong for a padded channels-last pooling")
    return local_pool(input)


def adaptive_avg_pool(input: Tensor, output_size: Any) -> Verdict:
    sizes = output_size if isinstance(output_size, Sequence) else [output_size]
    if any(size != 1 for size in sizes):
        return local_pool(input)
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
        later = 8 if is_nearest else 4 if mode == "trilinear" else 6
    else:
        later = for_gradient(input)
    elements = max(settled(input.numel()), settled(math.prod([*input.shape[:2], *cells])))
    return from_size(elements, UPSAMPLING.on(input) + later)
