"""Decides which calls of spd_learn's layers we run. `_spd_learn_layers` has the computations.

A layer is known by the names of its class, so a model without one never imports spd_learn.
"""

import sys
from typing import Any

import torch
from torch import Tensor, nn
from torch.compiler import is_compiling

from gradkern import LinAlgError
from gradkern.torch import _gpu
from gradkern.torch._methods import MARK
from gradkern.torch._operator import Function
from gradkern.torch._registry import is_autocast
from gradkern.torch._reroute import WATCHED, is_recorded, note
from gradkern.torch._spd_learn_layers import COUNTERPARTS
from gradkern.torch._verdict import ours, theirs

#: The releases whose results we reproduce. Batch norm's differ from one to the next.
VERSIONS = ("0.2.1",)
#: What a user might expect to be converted.
ELEMENTWISE = ("Shrinkage", "TraceNorm", "BatchReNorm", "SPDDropout")


def kind_of(module: nn.Module) -> type[nn.Module] | None:
    """The class of spd_learn's that `module` is, or derives from, if we know of it."""
    for base in type(module).__mro__:
        is_known = base.__name__ in COUNTERPARTS or base.__name__ in ELEMENTWISE
        if is_known and base.__module__.startswith("spd_learn.modules."):
            return base
    return None


def has_counterpart(module: nn.Module) -> bool:
    return (kind := kind_of(module)) is not None and kind.__name__ in COUNTERPARTS


def obstacle(layer: nn.Module, kind: type[nn.Module]) -> str | None:
    """Why this layer stays spd_learn's, whatever its input."""
    if kind.__name__ in ELEMENTWISE:
        return "it is elementwise, and decomposes nothing"
    if (version := sys.modules["spd_learn"].__version__) not in VERSIONS:
        return f"gradkern reproduces spd_learn {' and '.join(VERSIONS)}, and this is {version}"
    for base in type(layer).__mro__[: type(layer).__mro__.index(kind)]:
        for name in vars(base).keys() & COUNTERPARTS[kind.__name__].replaces:
            return f"its {name} is not spd_learn's"
    return COUNTERPARTS[kind.__name__].obstacle(layer)


def input_obstacle(x: object) -> str | None:
    if type(x) not in (Tensor, nn.Parameter):
        return f"its input is a {type(x).__name__}"
    assert isinstance(x, Tensor)
    if x.dtype not in (torch.float32, torch.float64):
        return f"its input is {x.dtype}"
    if x.layout != torch.strided or x.is_nested or x.numel() == 0:
        return "its input is empty, or not dense"
    if is_autocast(x):
        return "autocast lowers some of its steps"
    if x.is_cuda:
        return _gpu.obstacle(x.device.index)
    return None if x.is_cpu else f"its input is on {x.device}"


def run(layer: nn.Module, method: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The body of each hook."""
    policy = getattr(layer, MARK, None)
    if policy is None or is_compiling():
        return method(layer, *args, **kwargs)
    result = WATCHED.reason if is_recorded(False) else attempt(layer, policy.kind, args, kwargs)
    if isinstance(result, str):
        note(theirs(result))
        return method(layer, *args, **kwargs)
    note(ours("it gives spd_learn's result, with its floors"))
    return result


def attempt(
    layer: nn.Module, kind: type[nn.Module], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Tensor | str:
    """The layer's result, or the reason why spd_learn must find it."""
    if kwargs:
        return "its input is passed by name"
    if reason := obstacle(layer, kind) or next(filter(None, map(input_obstacle, args)), None):
        return reason
    try:
        return COUNTERPARTS[kind.__name__].forward(layer, *args)
    except (TypeError, ValueError, LinAlgError) as error:
        # spd_learn will raise its own error, unless it can do more than we can.
        return str(error)
