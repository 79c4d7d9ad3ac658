"""What `torch.compile` must run and not trace. Marking that imports the compiler, which takes
seconds, so only code that is being compiled imports this file."""

import torch

from gradkern.torch import _gpu


def is_served(index: int) -> bool:
    return _gpu.is_served(index)


def is_exporting() -> bool:
    """Traced, PyTorch 2.10's is true under `torch.compile` too."""
    return bool(torch.compiler.is_exporting())


torch.compiler.assume_constant_result(is_served)
torch.compiler.assume_constant_result(is_exporting)
