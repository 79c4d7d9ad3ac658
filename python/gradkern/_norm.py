"""The norms. Each is activation((x - mean) / sqrt(variance + eps) * scale + shift + residual), on
an x of [N, C, spatial...], and they differ in which cells share a mean and a variance."""

from typing import Any, Unpack

from gradkern import _activation
from gradkern._call import A, Array, Gradients, Outs, Params, Wanted, gradients, one, several
from gradkern._libraries.base import note_write
from gradkern._params import Moments, NormParams, RunningParams


def require_momentum(operation: str, momentum: float | None) -> None:
    """To PyTorch's layers `None` means a plain average, so it cannot stand for the default."""
    if momentum is None:
        raise TypeError(
            f"{operation}: momentum is None, but must be a number. For a plain average of the "
            "batches, give 1 / n with the nth"
        )


def forward(operation: str, out: Any, return_moments: bool, /, **arguments: Any) -> Any:
    updates = (training := arguments.get("training")) is None or training
    if updates and arguments.get("running_mean") is not None and "momentum" in arguments:
        require_momentum(operation, arguments["momentum"])
    arguments |= _activation.keywords(operation, arguments.get("activation"))
    if return_moments:
        result = several(operation, 2, out, None, **arguments)
    else:
        result = one(operation, out, **arguments)
    if updates:
        note_write(arguments.get("running_mean"))
        note_write(arguments.get("running_variance"))
    return result


def backward(operation: str, out: Outs[A], wanted: Wanted, /, **arguments: Any) -> Gradients:
    arguments |= _activation.keywords(operation, arguments.get("activation"))
    given = [arguments.get(name) is not None for name in ("x", "scale", "shift", "residual")]
    return gradients(operation, given, range(4), out, wanted, **arguments)


def instance_norm(
    x: Array,
    scale: Array | None = None,
    shift: Array | None = None,
    *,
    return_moments: bool = False,
    out: Any = None,
    **params: Unpack[RunningParams],
) -> Any:
    """Normalises each channel of each sample. `return_moments` adds the float64 moments [N, C, 2],
    a mean and a variance, which the backward needs.

    The keywords are `residual`, `activation` (see `activate`), `eps`, `running_mean`,
    `running_variance`, `momentum`, `training`, `layout` and `threads`. Training, the default,
    updates the running statistics in place, and evaluation normalises by them. Beside a 16-bit x,
    the arrays of shape [C] may be float32.
    """
    return forward("instance_norm", out, return_moments, x=x, scale=scale, shift=shift, **params)


def instance_norm_backward(
    dy: A,
    x: Array,
    moments: Array | None,
    scale: Array | None = None,
    shift: Array | None = None,
    *,
    out: Outs[A] = None,
    wanted: Wanted = None,
    **params: Unpack[RunningParams],
) -> Gradients:
    """Gradients of `instance_norm` for x, scale, shift and residual, by default for those that are
    given. It takes the forward's keywords. Without `training`, moments is `None`."""
    arrays = {"dy": dy, "x": x, "moments": moments, "scale": scale, "shift": shift}
    return backward("instance_norm_backward", out, wanted, **arrays, **params)


def group_norm(
    x: Array,
    groups: int,
    scale: Array | None = None,
    shift: Array | None = None,
    *,
    return_moments: bool = False,
    out: Any = None,
    **params: Unpack[NormParams],
) -> Any:
    """Normalises each group of channels of each sample. The moments are [N, groups, 2].

    It takes the keywords of `instance_norm`, but has no running statistics.
    """
    arrays = {"x": x, "scale": scale, "shift": shift}
    return forward("group_norm", out, return_moments, **arrays, groups=groups, **params)


def group_norm_backward(
    dy: A,
    x: Array,
    moments: Array,
    groups: int,
    scale: Array | None = None,
    shift: Array | None = None,
    *,
    out: Outs[A] = None,
    wanted: Wanted = None,
    **params: Unpack[NormParams],
) -> Gradients:
    """Gradients of `group_norm` for x, scale, shift and residual."""
    arrays = {"dy": dy, "x": x, "moments": moments, "scale": scale, "shift": shift}
    return backward("group_norm_backward", out, wanted, **arrays, groups=groups, **params)


def batch_norm(
    x: Array,
    scale: Array | None = None,
    shift: Array | None = None,
    *,
    return_moments: bool = False,
    out: Any = None,
    **params: Unpack[RunningParams],
) -> Any:
    """Normalises each channel over the whole batch. The moments are [1, C, 2].

    It takes the keywords of `instance_norm`.
    """
    return forward("batch_norm", out, return_moments, x=x, scale=scale, shift=shift, **params)


def batch_norm_backward(
    dy: A,
    x: Array,
    moments: Array | None,
    scale: Array | None = None,
    shift: Array | None = None,
    *,
    out: Outs[A] = None,
    wanted: Wanted = None,
    **params: Unpack[RunningParams],
) -> Gradients:
    """Gradients of `batch_norm` for x, scale, shift and residual."""
    arrays = {"dy": dy, "x": x, "moments": moments, "scale": scale, "shift": shift}
    return backward("batch_norm_backward", out, wanted, **arrays, **params)


def layer_norm(
    x: Array,
    scale: Array | None = None,
    shift: Array | None = None,
    *,
    return_moments: bool = False,
    out: Any = None,
    **params: Unpack[NormParams],
) -> Any:
    """Normalises each position over the channels, which are axis 1. The moments are
    [N, spatial..., 2].

    It takes the keywords of `instance_norm`, but has no running statistics.
    """
    return forward("layer_norm", out, return_moments, x=x, scale=scale, shift=shift, **params)


def layer_norm_backward(
    dy: A,
    x: Array,
    moments: Array,
    scale: Array | None = None,
    shift: Array | None = None,
    *,
    out: Outs[A] = None,
    wanted: Wanted = None,
    **params: Unpack[NormParams],
) -> Gradients:
    """Gradients of `layer_norm` for x, scale, shift and residual."""
    arrays = {"dy": dy, "x": x, "moments": moments, "scale": scale, "shift": shift}
    return backward("layer_norm_backward", out, wanted, **arrays, **params)


def rms_norm(
    x: Array,
    scale: Array | None = None,
    shift: Array | None = None,
    *,
    return_moments: bool = False,
    out: Any = None,
    **params: Unpack[NormParams],
) -> Any:
    """`layer_norm` without centring: the mean is 0, and the variance is the mean square."""
    return forward("rms_norm", out, return_moments, x=x, scale=scale, shift=shift, **params)


def rms_norm_backward(
    dy: A,
    x: Array,
    moments: Array,
    scale: Array | None = None,
    shift: Array | None = None,
    *,
    out: Outs[A] = None,
    wanted: Wanted = None,
    **params: Unpack[NormParams],
) -> Gradients:
    """Gradients of `rms_norm` for x, scale, shift and residual."""
    arrays = {"dy": dy, "x": x, "moments": moments, "scale": scale, "shift": shift}
    return backward("rms_norm_backward", out, wanted, **arrays, **params)


def measure_moments(x: A, norm: Moments, *, out: A | None = None, **params: Unpack[Params]) -> A:
    """The first half of a norm, which is "instance", "batch" or a number of groups."""
    return one("measure_moments", out, x=x, norm=norm, **params)


def normalize(
    x: A,
    moments: Array,
    scale: Array | None = None,
    shift: Array | None = None,
    *,
    out: A | None = None,
    **params: Unpack[NormParams],
) -> A:
    """The second half, from moments that were measured before. Its gradient is the whole norm's."""
    arrays = {"x": x, "moments": moments, "scale": scale, "shift": shift}
    y: A = forward("normalize", out, False, **arrays, **params)
    return y
