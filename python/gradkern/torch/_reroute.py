"""Runs a call of one of `torch.nn.functional` on our kernels.

PyTorch's own function runs where `_rule` finds it the faster, and whenever anything could tell the
difference: a tracer, an exporter, a transform, a mode, a tensor that we have no kernel for, or
arguments that PyTorch would refuse.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.compiler import is_compiling
from torch.overrides import TorchFunctionMode, has_torch_function

from gradkern.torch import _gpu, _internals, _rule
from gradkern.torch._counterparts import COUNTERPARTS
from gradkern.torch._kernel import signature
from gradkern.torch._operator import Function
from gradkern.torch._plans import PLANNERS, deciding_arguments
from gradkern.torch._registry import MOST_AXES
from gradkern.torch._verdict import LOG, Policy, Verdict, ours, theirs

DTYPES = (torch.float32, torch.float64, torch.bfloat16, torch.float16)
PLAIN_DISPATCH = Tensor.__torch_dispatch__
WATCHED = theirs("a tracer, a transform or a mode expects PyTorch's operators")


@dataclass(slots=True)
class Route:
    verdict: Verdict
    #: What runs the call from now on, whenever nothing is watching. See `_plans`.
    direct: Function | None = None
    is_planned: bool = False


#: The calls so far, by all that their route depends on.
ROUTES: dict[tuple[Any, ...], Route] = {}
MOST_ROUTES = 4096


def reroute(function: Function, policy: Policy, *args: Any, **kwargs: Any) -> Any:
    """`function(*args, **kwargs)`, for one of `torch.nn.functional`."""
    if is_compiling() or not has_torch_function(args[:3]):
        return run_either(function, policy, args, kwargs)
    with Rerouting(policy):  # which lets subclasses and other modes see the call first
        return function(*args, **kwargs)


class Rerouting(TorchFunctionMode):
    """Reroutes the calls that someone else's code makes."""

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self.policy = policy

    def __torch_function__(
        self,
        function: Function,
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if function not in COUNTERPARTS or is_compiling():
            return function(*args, **kwargs)
        if any(map(may_watch, modes := _internals.function_modes())):
            if not any(isinstance(mode, Rerouting) for mode in modes):  # which has the last word
                note(WATCHED)
            return function(*args, **kwargs)
        if any(kind is not Tensor for kind in types):
            # The subclass's turn. If it goes on to call the function, we are asked again.
            return NotImplemented
        return run_either(function, self.policy, tuple(args), kwargs)


def may_watch(mode: object) -> bool:
    """The mode of `torch.set_default_device` cares only for new tensors."""
    return type(mode).__name__ != "DeviceContext"


def note(verdict: Verdict) -> None:
    if (log := LOG.get()) is not None:
        log.append(verdict)


def run_either(
    function: Function, policy: Policy, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    if is_compiling():
        verdict = WATCHED if is_recorded(True) else decide(function, policy, args, kwargs)
        return follow(verdict, function, policy, args, kwargs)[0]
    is_routine = not (_internals.is_watched() or _internals.in_forward_mode())
    if not is_routine and is_recorded(False):
        note(WATCHED)
        return function(*args, **kwargs)
    route = recall(function, policy, args, kwargs)
    is_routine = is_routine and not _internals.has_saved_tensor_hooks()
    if is_routine and route.direct and LOG.get() is None:
        return route.direct(*args, **kwargs)
    result, verdict = follow(route.verdict, function, policy, args, kwargs)
    note(verdict)
    if is_routine and verdict.is_ours and not route.is_planned and function in PLANNERS:
        route.direct = PLANNERS[function](policy.algorithm, *args, **kwargs)
        route.is_planned = True
    return result


def follow(
    verdict: Verdict, function: Function, policy: Policy, args: Any, kwargs: dict[str, Any]
) -> tuple[Any, Verdict]:
    """The result, and the verdict that held in the end, since a counterpart may decline."""
    if verdict.is_ours:
        try:
            result = COUNTERPARTS[function](policy.algorithm, *args, **kwargs)
        except (TypeError, ValueError) as error:
            # PyTorch will raise its own error, unless it can do more than we can.
            result = "" if is_compiling() else str(error)
        if not isinstance(result, str):
            return result, verdict
        verdict = theirs(result)
    return function(*args, **kwargs), verdict


def recall(
    function: Function, policy: Policy, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Route:
    """Decides once for each kind of call."""
    call = signature(deciding_arguments(function, args), kwargs)
    if call is None:
        return Route(decide(function, policy, args, kwargs), is_planned=True)
    on_cpu = torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu")
    on_gpu = torch.is_autocast_enabled("cuda") and torch.get_autocast_dtype("cuda")
    key = (function, policy, call, torch.is_grad_enabled(), on_cpu, on_gpu)
    route = ROUTES.get(key)
    if route is None:
        if len(ROUTES) >= MOST_ROUTES:
            ROUTES.clear()
        verdict = decide(function, policy, args, kwargs)
        route = ROUTES[key] = Route(verdict, None if verdict.is_ours else function)
    return route


def decide(
    function: Function, policy: Policy, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Verdict:
    if function not in COUNTERPARTS:
        return theirs("its function has been replaced")
    if reason := obstacle([x for x in (*args, *kwargs.values()) if isinstance(x, Tensor)]):
        return theirs(reason)
    if policy.always:
        return ours("it was asked for")
    try:
        return _rule.judge(function, *args, **kwargs)
    except (AttributeError, TypeError, ValueError, ZeroDivisionError):
        return theirs("its arguments are not what gradkern takes")


def obstacle(tensors: list[Tensor]) -> str | None:
    """Why we have no kernel for these, if we have none."""
    compiling = is_compiling()
    if not tensors or not all(is_dense(tensor, compiling) for tensor in tensors):
        return "its input is not a dense tensor"
    if any(tensor.numel() == 0 for tensor in tensors):  # PyTorch takes some, and refuses others
        return "a tensor is empty"
    first = tensors[0]
    if first.dtype not in DTYPES or first.dim() > MOST_AXES:
        return "gradkern has no kernel for its input's dtype or number of axes"
    is_served = _gpu.is_served
    if compiling:
        from gradkern.torch import _compiling

        is_served = _compiling.is_served  # type: ignore[assignment]
    if first.is_cpu or (first.is_cuda and is_served(first.device.index)):
        return None
    return "gradkern has no kernels for its device"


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
