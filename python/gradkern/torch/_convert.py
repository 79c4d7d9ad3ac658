"""Moves the layers of a model onto gradkern, and back.

Attribution, fusion, quantization and counting tools look a layer up by its type, so the type stays.
A layer gets a mark, and a hook on the lowest method that calls PyTorch's function.
"""

import inspect
from typing import Any, TypeVar

import torch
from torch import nn

from gradkern._params import Algorithm
from gradkern.torch import _gpu
from gradkern.torch._conv import check_algorithm
from gradkern.torch._crossover import is_plainly_not_worth_taking
from gradkern.torch._hook import PYTORCH_LAYERS, follow_copies, hook, hooks_of, unhook
from gradkern.torch._layers import Layer
from gradkern.torch._methods import MARK, algorithm_of
from gradkern.torch._operator import Function
from gradkern.torch._reroute import DTYPES, Rerouting
from gradkern.torch._resample import MODES

Model = TypeVar("Model", bound=nn.Module)

#: Our layer for each of PyTorch's.
OURS = {getattr(nn, layer.__name__): layer for layer in Layer.__subclasses__()}
#: The layers that do little for each element, and that we take only on large tensors. Under
#: `torch.compile` they stay PyTorch's, since it fuses them with their neighbours.
MEMORY_BOUND = (
    *(
        getattr(nn, f"{name}{axes}d")
        for name in ("BatchNorm", "LazyBatchNorm", "InstanceNorm", "LazyInstanceNorm")
        for axes in (1, 2, 3)
    ),
    *(getattr(nn, f"{name}AvgPool{axes}d") for name in ("", "Adaptive") for axes in (1, 2, 3)),
    *(nn.GroupNorm, nn.LayerNorm, nn.RMSNorm, nn.Upsample),
)
KINDS = (*OURS, *MEMORY_BOUND)
# What a user might expect to be converted.
RELATIVES = (
    *(getattr(nn, f"AdaptiveMaxPool{axes}d") for axes in (1, 2, 3)),
    *(nn.FractionalMaxPool2d, nn.FractionalMaxPool3d, nn.Softmin, nn.SyncBatchNorm),
)


def mirrors(ours: Function, theirs: object) -> bool:
    """Whether `theirs` is PyTorch's own, and still uses each private name that `ours` does."""
    if not inspect.isfunction(theirs) or not inspect.getfile(theirs).startswith(PYTORCH_LAYERS):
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


KNOWN_METHODS = known_methods()
CONVOLUTION_FORWARDS = (nn.Conv1d.forward, nn.Conv2d.forward, nn.Conv3d.forward)


def run(layer: nn.Module, method: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The body of each hook. A method that we do not know is run, and its calls are rerouted."""
    if not hasattr(layer, MARK):  # a wrapper has kept the hook of a layer that is now reverted
        return method(layer, *args, **kwargs)
    if (ours := KNOWN_METHODS.get(method)) is not None:
        return ours(layer, *args, **kwargs)
    if torch.compiler.is_compiling():
        return method(layer, *args, **kwargs)
    if args and isinstance(layer, MEMORY_BOUND) and is_plainly_not_worth_taking(layer, args[0]):
        return method(layer, *args, **kwargs)
    with Rerouting(algorithm_of(layer)):
        return method(layer, *args, **kwargs)


def hooked_methods(layer: nn.Module) -> list[str]:
    kind = type(layer)
    convolves = isinstance(layer, nn.Conv1d | nn.Conv2d | nn.Conv3d)
    if not convolves or not hasattr(kind, "_conv_forward"):
        return ["forward"]
    if kind.forward in CONVOLUTION_FORWARDS:
        return ["_conv_forward"]
    return ["forward", "_conv_forward"]  # its own forward may call the function itself


def layers_of(operation: str, model: nn.Module) -> list[nn.Module]:
    if not isinstance(model, nn.Module):
        raise TypeError(f"{operation}: model is a {type(model).__name__}, but must be an nn.Module")
    return [module for module in model.modules() if isinstance(module, KINDS)]


def convert(model: Model, *, algorithm: Algorithm = "automatic") -> Model:
    """Makes the convolution, norm, pooling, upsampling and softmax modules run on gradkern.

    It changes `model` in place and returns it. Types, parameters, hooks and the `state_dict` stay
    as they are. `algorithm` is that of every convolution and its gradients: "automatic", "direct"
    or "winograd". `unconverted` lists the layers that PyTorch still runs. It also keeps those calls
    of a norm, an average pooling or an upsampling that would not gain, such as small ones.
    """
    check_algorithm("convert", algorithm)
    for layer in layers_of("convert", model):
        vars(layer)[MARK] = algorithm
        if not isinstance(layer, Layer):
            for name in hooked_methods(layer):
                hook(layer, name, run)
            follow_copies(layer)
    return model


def revert(model: Model) -> Model:
    """Undoes `convert`, in place, and returns `model`."""
    for layer in layers_of("revert", model):
        vars(layer).pop(MARK, None)
        unhook(layer)
    return model


def unconverted(model: nn.Module) -> dict[str, str]:
    """The names of the layers that PyTorch still runs, each with the reason."""
    reasons = {name: obstacle(module) for name, module in model.named_modules()}
    return {name: reason for name, reason in reasons.items() if reason}


def obstacle(module: nn.Module) -> str | None:
    if getattr(module, "original_name", None) in [kind.__name__ for kind in KINDS]:
        return "it is TorchScript"
    if isinstance(module, RELATIVES):
        return f"gradkern has no {type(module).__name__}"
    if not isinstance(module, KINDS):
        return None
    if not isinstance(module, Layer):
        if not hasattr(module, MARK):
            return "convert has not been called on it"
        if not hooks_of(module).keys() & (names := hooked_methods(module)):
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
