"""What we ask of PyTorch's state, by names that are private or on their way out.

Any release may drop one of those. So each answer has a second way, by public names, which is slower
or more cautious.
"""

import contextlib
import functools
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad


def private(path: str) -> Any:
    """`torch.<path>`, or `None` if this release lacks it."""
    return functools.reduce(lambda found, name: getattr(found, name, None), path.split("."), torch)


def read_forward_level() -> bool:
    level: int = forward_ad._current_level
    return level >= 0


def probe_forward_level() -> bool:
    """Outside forward mode, unpacking a tensor gives the tensor itself."""
    probe = torch.empty(0)
    try:
        return forward_ad.unpack_dual(probe).primal is not probe
    except RuntimeError:  # in forward mode, and below autograd
        return True


def probe_transforms() -> bool:
    """The transforms that differentiate wrap each new tensor. The operators can bear the others."""
    probe = torch.empty(0)
    return torch.func.debug_unwrap(probe) is not probe


def read_saved_tensor_hooks() -> bool:
    return torch._C._autograd._top_saved_tensors_default_hooks(False) is not None


def probe_saved_tensor_hooks() -> bool:
    """Hooks cannot be disabled while a pair of them is set."""
    try:
        with torch.autograd.graph.disable_saved_tensors_hooks("gradkern is probing for hooks"):
            return False
    except RuntimeError:
        return True


def share_storage(a: Tensor, b: Tensor) -> bool:
    try:
        return a.untyped_storage() is b.untyped_storage()
    except RuntimeError:  # a sparse or a wrapped tensor has none
        return False


#: A kernel cannot tell by its tensors, since `torch.func` hides their tangents from it.
in_forward_mode = (
    probe_forward_level
    if private("autograd.forward_ad._current_level") is None
    else read_forward_level
)
#: Whether a transform of `torch.func` is running.
in_transform: Callable[[], bool] = (
    private("_C._are_functorch_transforms_active") or probe_transforms
)
#: Whether the profiler may be running.
in_profiler: Callable[[], bool] = private("autograd._profiler_enabled") or (lambda: True)
#: Whether `torch.jit.trace` is running, in the releases that have it.
in_jit_trace: Callable[[], bool] = (
    private("_C._is_tracing") or private("jit.is_tracing") or (lambda: False)
)
#: The number of `TorchDispatchMode`s. If that cannot be told, they see our operators.
dispatch_modes: Callable[[], int] = private("_C._len_torch_dispatch_stack") or (lambda: 0)
#: Whether a tensor's axes have names, in the releases that have those.
has_names: Callable[[Tensor], bool] = private("Tensor.has_names") or (lambda _: False)
#: The active `TorchFunctionMode`s, or if they cannot be told a stranger in their place.
function_modes: Callable[[], list[object]] = private(
    "overrides._get_current_function_mode_stack"
) or (lambda: [object()])
#: Whether `saved_tensors_hooks` are set, as they are in both runs of a checkpointed function.
has_saved_tensor_hooks = (
    probe_saved_tensor_hooks
    if private("_C._autograd._top_saved_tensors_default_hooks") is None
    else read_saved_tensor_hooks
)
#: Whether a tensor may be a view of another.
is_view: Callable[[Tensor], bool] = private("Tensor._is_view") or (lambda _: True)
#: Whether two tensors are views of one storage.
is_alias_of: Callable[[Tensor, Tensor], bool] = private("_C._is_alias_of") or share_storage
#: A profiler's event with a name and arguments. The public kind cannot take arguments.
profiler_event: Callable[[str, list[Any]], contextlib.AbstractContextManager[Any]] = private(
    "_C._profiler._RecordFunctionFast"
) or (lambda *_: contextlib.nullcontext())


def mode_reader() -> Callable[[], bool]:
    try:
        of_thread = torch._C._dispatch_tls_local_include_set
        plain = (torch.DispatchKey.ADInplaceOrView, torch.DispatchKey.BackendSelect)
        special = ~functools.reduce(
            operator.or_, (torch.DispatchKeySet(k).raw_repr() for k in plain)
        )
    except AttributeError:
        return lambda: True
    return lambda: bool(of_thread().raw_repr() & special) or in_profiler()


#: Whether a tracer, a transform, a dispatch mode or the profiler may be watching this thread.
is_watched = mode_reader()
