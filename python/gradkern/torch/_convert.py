"""Moves the layers of a model onto gradkern, and back.

Attribution, fusion, quantization and counting tools look a layer up by its type, so the type stays.
A layer gets a mark, and a hook on the lowest method that calls PyTorch's function.
"""

import inspect
from typing import Any, TypeVar

import torch
from torch import nn
from torch.compiler import is_compiling, is_dynamo_compiling

from gradkern._params import Algorithm
from gradkern.torch import _gpu, _spd_learn
from gradkern.torch._conv import check_algorithm
from gradkern.torch._hook import IDLE_UNDER, PYTORCH_LAYERS, follow_copies, hook, hooks_of, unhook
from gradkern.torch._layers import Layer
from gradkern.torch._methods import MARK, rerouted
from gradkern.torch._operator import Function
from gradkern.torch._reroute import DTYPES, Rerouting
from gradkern.torch._resample import MODES
from gradkern.torch._rule import (
    ACTIVATIONS,
    BATCH_NORMS,
    CONVOLUTIONS,
    INSTANCE_NORMS,
    floor_of,
    foregone,
    kept_under,
    kinds,
)
from gradkern.torch._verdict import LOG, Policy

Model = TypeVar("Model", bound=nn.Module)

#: Our layer for each of PyTorch's.
OURS = {getattr(nn, layer.__name__): layer for layer in Layer.__subclasses__()}
#: Under `torch.compile` these stay PyTorch's, since it fuses them with their neighbours.
MEMORY_BOUND = (
    *(*BATCH_NORMS, *INSTANCE_NORMS, *kinds("AvgPool", "AdaptiveAvgPool")),
    *(nn.GroupNorm, nn.LayerNorm, nn.RMSNorm, nn.Upsample, *ACTIVATIONS),
)
KINDS = (*OURS, *MEMORY_BOUND)
FLOORS = {kind: floor_of(kind) for kind in KINDS}
TRANSPOSED = kinds("ConvTranspose")
#: The methods by which some of PyTorch's `forward`s reach the function.
LOWER_METHODS = ("_conv_forward", "_apply_instance_norm")
# What a user might expect to be converted.
RELATIVES = (
    *kinds("AdaptiveMaxPool"),
    *(nn.FractionalMaxPool2d, nn.FractionalMaxPool3d, nn.Softmin, nn.SyncBatchNorm),
)


def is_pytorch_s(method: object) -> bool:
    return inspect.isfunction(method) and inspect.getfile(method).startswith(PYTORCH_LAYERS)


def mirrors(ours: Function, theirs: Function) -> bool:
    """Whether `theirs` is PyTorch's own, and still uses each private name that `ours` does."""
    if not is_pytorch_s(theirs):
        return False
    private = {name for name in ours.__code__.co_names if name.startswith("_")}
    return private <= set(theirs.__code__.co_names)


def known_methods() -> dict[Function, Function]:
    """Our version of each of PyTorch's methods."""
    pairs = [
        (getattr(ours, name), getattr(theirs, name, None))
        for theirs, ours in OURS.items()
        for name in vars(ours).keys() & {"forward", "_conv_forward"}
    ]
    return {theirs: ours for ours, theirs in pairs if theirs and mirrors(ours, theirs)}


def hooked_methods(kind: type[nn.Module]) -> list[str]:
    forward = kind.forward
    for name in LOWER_METHODS:
        if hasattr(kind, name) and not (name == "_conv_forward" and issubclass(kind, TRANSPOSED)):
            # A forward of the user's own may call the function itself.
            is_enough = is_pytorch_s(forward) and name in forward.__code__.co_names
            return [name] if is_enough else ["forward", name]
    return ["forward"]


def plain_methods() -> set[Function]:
    """Those of PyTorch's memory-bound layers that call `torch.nn.functional` themselves."""
    methods = [getattr(kind, name) for kind in MEMORY_BOUND for name in hooked_methods(kind)]
    return {
        method for method in methods if is_pytorch_s(method) and "F" in method.__code__.co_names
    }


KNOWN_METHODS = known_methods()
PLAIN_METHODS = plain_methods()


def run(layer: nn.Module, method: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The body of each hook. A method that we do not know is run, and its calls are rerouted."""
    policy = getattr(layer, MARK, None)
    if policy is None:  # a wrapper has kept the hook of a layer that is now reverted
        return method(layer, *args, **kwargs)
    _, always, kind = policy
    if (
        args
        and not (always or is_dynamo_compiling())
        and (why := foregone(layer, FLOORS[kind], args[0]))
    ):
        if (log := LOG.get()) is None:
            return method(layer, *args, **kwargs)
        count, result = len(log), method(layer, *args, **kwargs)
        if len(log) == count:  # a hook or a mode further in has seen the real call, if any has
            log.append(why)
        return result
    if (ours := KNOWN_METHODS.get(method)) is not None:
        return ours(layer, *args, **kwargs)
    if is_compiling():
        return method(layer, *args, **kwargs)
    if method in PLAIN_METHODS:
        return rerouted(method, policy)(layer, *args, **kwargs)
    with Rerouting(policy):
        return method(layer, *args, **kwargs)


def require_model(operation: str, model: nn.Module) -> None:
    if not isinstance(model, nn.Module):
        raise TypeError(f"{operation}: model is a {type(model).__name__}, but must be an nn.Module")


def is_convertible(module: nn.Module) -> bool:
    return isinstance(module, KINDS) or _spd_learn.has_counterpart(module)


def layers_of(operation: str, model: nn.Module) -> list[nn.Module]:
    require_model(operation, model)
    return [module for module in model.modules() if is_convertible(module)]


def convert(model: Model, *, algorithm: Algorithm = "automatic", always: bool = False) -> Model:
    """Makes the convolution, norm, activation, pooling, upsampling and softmax modules run on
    gradkern, and those of spd_learn.

    It changes `model` in place and returns it. Types, parameters, hooks and the `state_dict` stay
    as they are. PyTorch keeps the calls that it runs faster, and `report` lists who runs each.
    With `always`, gradkern runs every call that it can. `algorithm` is that of every convolution
    and its gradients: "automatic", or to have gradkern run them all "direct" or "winograd".
    """
    check_algorithm("convert", algorithm)
    for layer in layers_of("convert", model):
        foreign = _spd_learn.kind_of(layer)
        kind = foreign or next(base for base in type(layer).__mro__ if base in KINDS)
        is_asked_for = isinstance(layer, Layer) or (
            algorithm != "automatic" and kind in CONVOLUTIONS
        )
        policy = vars(layer)[MARK] = Policy(algorithm, bool(always) or is_asked_for, kind)
        is_ruled = kind in FLOORS and not policy.always
        vars(layer)[IDLE_UNDER] = kept_under(layer, FLOORS[kind]) if is_ruled else None
        if not isinstance(layer, Layer):
            for name in hooked_methods(type(layer)):
                hook(layer, name, _spd_learn.run if foreign else run)
            follow_copies(layer)
    return model


def revert(model: Model) -> Model:
    """Undoes `convert`, in place, and returns `model`."""
    for layer in layers_of("revert", model):
        vars(layer).pop(MARK, None)
        vars(layer).pop(IDLE_UNDER, None)
        unhook(layer)
    return model


def unconverted(model: nn.Module) -> dict[str, str]:
    """The names of the layers that PyTorch runs whatever their input, each with the reason."""
    reasons = {name: obstacle(module) for name, module in model.named_modules()}
    return {name: reason for name, reason in reasons.items() if reason}


def obstacle(module: nn.Module) -> str | None:
    if getattr(module, "original_name", None) in [kind.__name__ for kind in KINDS]:
        return "it is TorchScript"
    if isinstance(module, RELATIVES):
        return f"gradkern has no {type(module).__name__}"
    if (kind := _spd_learn.kind_of(module)) and (reason := _spd_learn.obstacle(module, kind)):
        return reason
    if not is_convertible(module):
        return None
    if not isinstance(module, Layer):
        if not hasattr(module, MARK):
            return "convert has not been called on it"
        if not hooks_of(module).keys() & (names := hooked_methods(type(module))):
            return f"its {' and '.join(names)} has been replaced"
    if getattr(module, "dim", 0) is None:
        return "its dim is None"
    if isinstance(module, nn.Upsample) and module.mode not in MODES:
        return f"gradkern has no {module.mode} resampling"
    # Reading `weight` would run a parametrization, which may have state.
    weight = next(module.parameters(), None)
    return None if weight is None else weight_obstacle(weight)


def weight_obstacle(weight: torch.Tensor) -> str | None:
    """Such a layer is converted all the same, since it may yet be cast or moved."""
    if weight.dtype not in DTYPES:
        return f"its weight is {weight.dtype}"
    if weight.is_cpu:
        return None
    if not weight.is_cuda:
        return f"its weight is on {weight.device}, for which gradkern has no kernels"
    reason = _gpu.obstacle(weight.device.index)
    return reason and f"its weight is on {weight.device}, and {reason}"
