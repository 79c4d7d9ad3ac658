"""Which norms and resamplings we take, and which rewrites pay. Nothing here is timed."""

import math
from collections.abc import Sequence

import torch

from gradkern.torch import _conv_rule, _gpu
from gradkern.torch._graph.nodes import Outline

DTYPES = (torch.float32, torch.float64, torch.bfloat16, torch.float16)
#: The fewest elements that repay a call of their own, where Inductor would launch a kernel.
LEAST = {"cpu": 1 << 16, "cuda": 1 << 22}
#: A narrower part of a concatenation would not fill a vector.
LEAST_CHANNELS_OF_A_PART = 16


def can_run(x: Outline) -> bool:
    is_served = x.device.type == "cuda" and _gpu.is_served(x.device.index)
    return x.dtype in DTYPES and (x.device.type == "cpu" or is_served)


def is_large(x: Outline) -> bool:
    return x.elements >= LEAST[x.device.type]


def takes_linear(w: Outline, y: Outline) -> bool:
    """With few rows or columns, it is bound by memory on either side."""
    if not (_conv_rule.HAS_NARROW_BLAS and y.device.type == "cpu" and y.dtype == torch.float32):
        return False
    rows = y.elements // y.shape[-1]
    return rows >= 32 and min(w.shape) >= 64 and rows * w.elements >= 1 << 24


def takes_norm(x: Outline, follows_our_convolution: bool) -> bool:
    """After our convolution, which takes the moments, it seldom needs a call of its own."""
    return math.prod(x.shape[2:]) > 1 and (follows_our_convolution or is_large(x))


def folds(w: Outline, y: Outline) -> bool:
    """Under autocast, the weights take a pass in any case."""
    return w.elements <= y.elements or w.dtype != y.dtype


def fuses_bare_activation(x: Outline) -> bool:
    """On a GPU a prologue is a pass of its own, and Inductor may merge that pass with others."""
    return bool(x.device.type == "cpu")


def batches(x: Outline) -> bool:
    """Whether small kernels are worth merging. On the CPU they cost next to nothing to start."""
    return bool(x.device.type == "cuda")


def is_launch_bound(x: Outline) -> bool:
    """Whether a GPU's pass over it takes less time than its launch."""
    return x.elements < LEAST["cuda"]


def splits(parts: Sequence[Outline], w: Outline, y: Outline) -> bool:
    """Each further part costs a write and a read of y, and saves those of the parts."""
    if any(part.shape[1] < LEAST_CHANNELS_OF_A_PART for part in parts) or not is_large(y):
        return False
    return (len(parts) - 1) * y.elements + w.elements < sum(part.elements for part in parts)
