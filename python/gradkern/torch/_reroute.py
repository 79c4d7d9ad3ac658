"""Runs a call of one of `torch.nn.functional` on our kernels.

PyTorch's own function runs whenever anything could tell the difference: a tracer, an exporter, a
transform, a mode, a tensor that we have no kernel for, or arguments that PyTorch would refuse.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode, has_torch_function

from gradkern._params import Algorithm
from gradkern.torch import _gpu, _internals
from gradkern.torch._counterparts import COUNTERPARTS
from gradkern.torch._operator import Function
from gradkern.torch._registry import MOST_AXES

DTYPES = (torch.float32, torch.float64, torch.bfloat16, torch.float16)
PLAIN_DISPATCH = Tensor.__torch_dispatch__


def reroute(function: Function, algorithm: Algorithm, *args: Any, **kwargs: Any) -> Any:
    """`function(*args, **kwargs)`, for one of `torch.nn.functional`."""
    if torch.compiler.is_compiling() or not has_torch_function(args[:3]):
        return run_either(function, algorithm, args, kwargs)
    with Rerouting(algorithm):  # which lets subclasses and other modes see the call first
        return function(*args, **kwargs)


class Rerouting(TorchFunctionMode):
    """Reroutes the calls that someone else's code makes."""

    def __init__(self, algorithm: Algorithm) -> None:
        super().__init__()
        self.algorithm = algorithm

    def __torch_function__(
        self,
        function: Function,
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if function not in COUNTERPARTS or torch.compiler.is_compiling():
            return function(*args, **kwargs)
        if any(map(may_watch, _internals.function_modes())):
            return function(*args, **kwargs)
        if any(kind is not Tensor for kind in types):
            # The subclass's turn. If it goes on to call the function, we are asked again.
            return NotImplemented
        return run_either(function, self.algorithm, args, kwargs)


def may_watch(mode: object) -> bool:
    """The mode of `torch.set_default_device` cares only for new tensors."""
    return type(mode).__name__ != "DeviceContext"


def run_either(
    function: Function, algorithm: Algorithm, args: Sequence[Any], kwargs: dict[str, Any]
) -> Any:
    counterpart = COUNTERPARTS.get(function)
    tensors = [x for x in (*args, *kwargs.values()) if isinstance(x, Tensor)]
    if counterpart is not None and tensors and can_run(tensors):
        try:
            result = counterpart(algorithm, *args, **kwargs)
        except (TypeError, ValueError):
            result = None  # PyTorch will raise its own error, unless it can do more than we can
        if result is not None:
            return result
    return function(*args, **kwargs)


def can_run(tensors: list[Tensor]) -> bool:
    compiling = torch.compiler.is_compiling()
    if is_recorded(compiling):
        return False
    for tensor in tensors:
        # PyTorch takes some empty shapes, and refuses others.
        if not is_dense(tensor, compiling) or tensor.numel() == 0:
            return False
    first = tensors[0]
    if first.dtype not in DTYPES or first.dim() > MOST_AXES:
        return False
    if not first.is_cuda:
        return bool(first.is_cpu)
    if compiling:
        from gradkern.torch._compiling import is_served

        return is_served(first.device.index)
    return _gpu.is_served(first.device.index)


def is_recorded(compiling: bool) -> bool:
    """Whether an exporter, a tracer, a transform or a dispatch mode expects PyTorch's operators."""
    if _internals.in_forward_mode() or _internals.in_transform():
        return True
    if compiling:
        from gradkern.torch._compiling import is_exporting

        return is_exporting()
    return bool(_internals.dispatch_modes() or _internals.in_jit_trace())


def is_dense(x: Tensor, compiling: bool) -> bool:
    """A subclass with operators of its own, such as a sharded one, keeps its values elsewhere."""
    kind = type(x)
    if compiling:
        usual = kind in (Tensor, nn.Parameter)
    else:
        usual = kind.__torch_dispatch__ is PLAIN_DISPATCH and not _internals.has_names(x)
    return usual and x.layout == torch.strided and not x.is_nested
