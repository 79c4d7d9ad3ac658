"""Who runs a call of a converted layer, and why."""

import contextvars
from typing import NamedTuple

import torch
from torch import Tensor

from gradkern._params import Algorithm


class Policy(NamedTuple):
    """What `convert` notes on a layer."""

    algorithm: Algorithm = "automatic"
    always: bool = False  #: whether we also take the calls that PyTorch would run faster
    kind: type = object  #: the class of PyTorch's that the layer is, or derives from


class Verdict(NamedTuple):
    is_ours: bool
    reason: str


def ours(reason: str) -> Verdict:
    return Verdict(True, reason)


def theirs(reason: str) -> Verdict:
    return Verdict(False, reason)


def too_small(power: int, unit: str = "elements") -> Verdict:
    return theirs(f"under 2^{power} {unit}, a faster kernel does not repay its call")


class Least(NamedTuple):
    """A size on each device, as a power of two."""

    cpu: int
    gpu: int

    def on(self, x: Tensor) -> int:
        return self.gpu if x.is_cuda else self.cpu


#: With fewer elements of input than this, the cost of the call is all that counts.
TINY = Least(12, 17)
#: What a size counts as, if the compiler has left it open.
OPEN_SIZE = 1 << 32
#: While a report is being made, this receives the verdict on each call.
LOG: contextvars.ContextVar[list[Verdict] | None] = contextvars.ContextVar("log", default=None)


def settled(count: int) -> int:
    """A comparison with an open size would tie a compiled graph to one side of it."""
    if torch.compiler.is_compiling() or isinstance(count, torch.SymInt):
        from gradkern.torch._compiling import has_static_value

        return int(count) if has_static_value(count) else OPEN_SIZE
    return count


def is_tiny(x: Tensor) -> bool:
    return settled(x.numel()) < 1 << TINY.on(x)


def is_training(x: Tensor) -> bool:
    return bool(x.requires_grad and torch.is_grad_enabled())
