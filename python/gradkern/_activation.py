"""The activations, alone and as other calls name them."""

import math
from typing import Any, Unpack

from gradkern._call import A, Array, one
from gradkern._params import Activation, LayoutParams

#: What each name stands for when it comes without parameters.
NAMED: dict[str, tuple[str, list[float]]] = {
    "relu": ("clamp", [0.0, math.inf]),
    "relu6": ("clamp", [0.0, 6.0]),
    "leaky_relu": ("leaky_relu", [0.01]),
    "silu": ("silu", []),
    "gelu": ("gelu", []),
    "gelu_tanh": ("gelu_tanh", []),
    "elu": ("elu", [1.0]),
    "hardswish": ("hardswish", []),
}


def spell_out(operation: str, activation: Activation | None) -> tuple[str, list[float]]:
    """The name of its `activation_kind`, and all of its parameters."""
    if activation is None:
        return "identity", []
    if isinstance(activation, str) and activation in NAMED:
        return NAMED[activation]
    parts: list[Any] = list(activation) if isinstance(activation, (tuple, list)) else []
    if len(parts) == 2 and parts[0] in ("leaky_relu", "elu"):
        return parts[0], [float(parts[1])]
    if len(parts) == 3 and parts[0] == "clamp":
        low = -math.inf if parts[1] is None else float(parts[1])
        return "clamp", [low, math.inf if parts[2] is None else float(parts[2])]
    raise ValueError(
        f"{operation}: activation is {activation!r}, but must be one of {list(NAMED)}, "
        "('leaky_relu', slope), ('elu', alpha) or ('clamp', min, max)"
    )


def keywords(operation: str, activation: Activation | None) -> dict[str, Any]:
    kind, parameters = spell_out(operation, activation)
    return {"activation": kind, "activation_parameters": parameters}


def activate(
    x: A,
    activation: Activation | None,
    *,
    residual: Array | None = None,
    out: A | None = None,
    **params: Unpack[LayoutParams],
) -> A:
    """activation(x + residual), on arrays of any one shape. `out` may be either.

    An activation is "relu", "relu6", "leaky_relu", "silu", "gelu", "gelu_tanh", "elu", "hardswish",
    ("leaky_relu", slope), ("elu", alpha), ("clamp", min, max) or `None`.
    """
    function = keywords("activate", activation)
    return one("activate", out, x=x, residual=residual, **function, **params)


def activate_backward(
    dy: A,
    x: Array,
    activation: Activation | None,
    *,
    residual: Array | None = None,
    out: A | None = None,
    **params: Unpack[LayoutParams],
) -> A:
    """Gradient of `activate`, for x and for the residual alike."""
    function = keywords("activate_backward", activation)
    return one("activate_backward", out, dy=dy, x=x, residual=residual, **function, **params)
