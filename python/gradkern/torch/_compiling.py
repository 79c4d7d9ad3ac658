"""What `torch.compile` must run and not trace. Marking that imports the compiler, which takes
seconds, so only code that is being compiled imports this file."""

import torch
from torch.fx.experimental.symbolic_shapes import has_static_value

from gradkern.torch import _gpu

__all__ = ["has_static_value", "is_exporting", "is_hopper", "is_served"]


def is_served(index: int) -> bool:
    return _gpu.is_served(index)


def is_hopper(index: int) -> bool:
    return _gpu.is_hopper(index)


def is_exporting() -> bool:
    """Traced, PyTorch 2.10's is true under `torch.compile` too."""
    return bool(torch.compiler.is_exporting())


torch.compiler.assume_constant_result(is_served)
torch.compiler.assume_constant_result(is_hopper)
torch.compiler.assume_constant_result(is_exporting)
