"""Moves the layers of a model onto gradkern."""

from typing import TypeVar

from torch import nn
from torch.nn.utils import parametrize

from gradkern._extensions import has_cuda
from gradkern.torch import _layers

Model = TypeVar("Model", bound=nn.Module)

NAMES = [
    *(f"{kind}{axes}d" for kind in ("Conv", "ConvTranspose", "MaxPool") for axes in (1, 2, 3)),
    *("Softmax", "LogSoftmax", "Softmax2d"),
]
REPLACEMENTS = {getattr(nn, name): getattr(_layers, name) for name in NAMES}
# What a user might expect to be converted.
RELATIVES = (
    *REPLACEMENTS,
    *(getattr(nn, f"AdaptiveMaxPool{axes}d") for axes in (1, 2, 3)),
    *(nn.FractionalMaxPool2d, nn.FractionalMaxPool3d, nn.Softmin),
)


def obstacle(module: nn.Module) -> str | None:
    """Why gradkern does not run this relative of its layers, if it does not."""
    kind = type(module)
    if not isinstance(module, tuple(REPLACEMENTS.values())):
        if parametrize.is_parametrized(module):
            return "it is parametrized: convert it before registering the parametrization"
        if isinstance(module, nn.modules.lazy.LazyModuleMixin):
            return "it is lazy: run the model once, then convert it"
        if not isinstance(module, tuple(REPLACEMENTS)):
            return f"gradkern has no {kind.__name__}"
        if kind not in REPLACEMENTS:
            return f"{kind.__name__} is a subclass, which may compute something else"
    if "forward" in vars(module) or "_conv_forward" in vars(module):
        return "its forward has been replaced"
    if getattr(module, "dim", 0) is None:
        return "its dim is None"
    weight = getattr(module, "weight", None)
    if weight is not None and weight.dtype not in _layers.DTYPES:
        return f"its weight is {weight.dtype}"
    return None


def convert(model: Model) -> Model:
    """Makes the convolution, max-pool and softmax modules of `model` run on gradkern.

    It changes `model` in place and returns it. Parameters, hooks and the `state_dict` stay as they
    are, so an optimizer that was made earlier still works. `unconverted` lists what is left alone.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"convert: model is a {type(model).__name__}, but must be an nn.Module")
    for module in model.modules():
        if type(module) in REPLACEMENTS and obstacle(module) is None:
            module.__class__ = REPLACEMENTS[type(module)]
    return model


def unconverted(model: nn.Module) -> dict[str, str]:
    """The names of the layers that PyTorch still runs, each with the reason."""
    reasons = {}
    for name, module in model.named_modules():
        if hasattr(module, "original_name") and module.original_name in NAMES:
            reasons[name] = "it is TorchScript"
        elif isinstance(module, RELATIVES) and (reason := obstacle(module) or stranded(module)):
            reasons[name] = reason
        elif type(module) in REPLACEMENTS:
            reasons[name] = "convert has not been called on it"
    return reasons


def stranded(module: nn.Module) -> str | None:
    """Such a layer is converted all the same, since it may yet be moved."""
    weight = getattr(module, "weight", None)
    if weight is None or weight.is_cpu or (weight.is_cuda and has_cuda):
        return None
    return f"its weight is on {weight.device}, for which this gradkern has no kernels"
