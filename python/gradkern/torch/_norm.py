"""The norms, with the arguments of `torch.nn.functional`, and a residual and an activation."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from gradkern._activation import spell_out
from gradkern._norm import require_momentum
from gradkern._params import Activation
from gradkern.torch._activation import promoted
from gradkern.torch._norm_ops import Running
from gradkern.torch._operator import recording
from gradkern.torch._registry import MOST_AXES, ops, require_number, require_tensors

#: x, the weight, the bias and the residual.
Operands = tuple[Tensor, Tensor | None, Tensor | None, Tensor | None]


def operands(
    name: str, x: Tensor, weight: Tensor | None, bias: Tensor | None, residual: Tensor | None
) -> Operands:
    require_tensors(x, weight, bias, residual)
    if x.dim() < 2:
        raise ValueError(f"{name}: input is {list(x.shape)}, but must be [N, C, spatial...]")
    x, residual = promoted(x, residual)
    return x, weight, bias, residual


def require_cells(name: str, x: Tensor, cells: int) -> None:
    if cells == 1:
        raise ValueError(
            f"{name}: input is {list(x.shape)}, but training needs more than 1 value per channel"
        )


def check_running(
    name: str, x: Tensor, mean: Tensor | None, variance: Tensor | None, training: bool
) -> None:
    require_tensors(mean, variance)
    if (mean is None) != (variance is None):
        raise ValueError(f"{name}: only one of running_mean and running_var is given")
    if mean is None and not training:
        raise ValueError(
            f"{name}: running_mean and running_var are None, but evaluation needs them"
        )
    for label, values in (("running_mean", mean), ("running_var", variance)):
        if values is None:
            return
        if values.shape != x.shape[1:2] or values.device != x.device:
            raise ValueError(
                f"{name}: {label} is {list(values.shape)} on {values.device}, but must be "
                f"[{x.shape[1]}] on {x.device}"
            )
        if values.requires_grad and torch.is_grad_enabled():
            raise ValueError(f"{name}: {label} requires a gradient, but has none: use detach()")


def with_running(
    name: str,
    given: Operands,
    running: tuple[Tensor | None, Tensor | None],
    training: bool,
    momentum: float,
    eps: float,
    activation: Activation | None,
) -> Tensor:
    """Instance or batch norm."""
    x, (mean, variance), op = given[0], running, getattr(ops, name)
    check_running(name, x, mean, variance, training)
    require_number(name, "eps", eps)
    if name == "batch_norm" and training and eps <= 0:
        raise ValueError(f"batch_norm: eps is {eps}, but must be positive in training")
    params = (1, eps, *spell_out(name, activation))
    cells = math.prod(x.shape[2:]) * (x.shape[0] if name == "batch_norm" else 1)
    if training:
        require_cells(name, x, cells)
    y: Tensor
    if not training or mean is None or variance is None:
        y, _ = op(*given, mean, variance, *params)
        return y
    require_momentum(name, momentum)
    require_number(name, "momentum", momentum)
    if not 0 <= momentum <= 1:
        raise ValueError(f"{name}: momentum is {momentum}, but must be from 0 to 1")
    if recording((*given, mean, variance)) is None:
        y, moments = op(*given, None, None, *params)
        if x.numel() > 0:
            track((mean, variance, momentum), moments, cells)
    else:
        y, _ = op(*given, None, None, *params, (mean, variance, momentum))
    return y


def track(running: Running, moments: Tensor, cells: int) -> None:
    """The update that the kernel makes in an ordinary call, in operators that a tracer can see."""
    mean, variance, momentum = running
    found = moments.mean(0)
    with torch.no_grad():
        mean.copy_(mean.double().lerp(found[:, 0], momentum))
        variance.copy_(variance.double().lerp(found[:, 1] * cells / (cells - 1), momentum))


def instance_norm(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
    *,
    activation: Activation | None = None,
    residual: Tensor | None = None,
) -> Tensor:
    """activation(`torch.nn.functional.instance_norm` + residual), in the same passes.

    `gradkern.activate` lists the activations. The result has the input's dtype and layout. Beside a
    16-bit input, the parameters and the running statistics may be float32.
    """
    given = operands("instance_norm", input, weight, bias, residual)
    running = (running_mean, running_var)
    return with_running("instance_norm", given, running, use_input_stats, momentum, eps, activation)


def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
    *,
    activation: Activation | None = None,
    residual: Tensor | None = None,
) -> Tensor:
    """activation(`torch.nn.functional.batch_norm` + residual). See `instance_norm`."""
    given = operands("batch_norm", input, weight, bias, residual)
    running = (running_mean, running_var)
    return with_running("batch_norm", given, running, training, momentum, eps, activation)


def group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    *,
    activation: Activation | None = None,
    residual: Tensor | None = None,
) -> Tensor:
    """activation(`torch.nn.functional.group_norm` + residual). See `instance_norm`."""
    given = operands("group_norm", input, weight, bias, residual)
    require_number("group_norm", "num_groups", num_groups)
    require_number("group_norm", "eps", eps)
    if num_groups < 1 or input.shape[1] % num_groups != 0:
        raise ValueError(
            f"group_norm: num_groups is {num_groups}, but must divide the {input.shape[1]} "
            f"channels of input {list(input.shape)}"
        )
    require_cells("group_norm", input, input.numel() // num_groups)  # as PyTorch counts them
    params = (num_groups, eps, *spell_out("group_norm", activation))
    y: Tensor = ops.group_norm(*given, None, None, *params)[0]
    return y


def over_last_axes(
    name: str, given: Operands, sizes: Sequence[int], eps: float, activation: Activation | None
) -> Tensor:
    """Layer or RMS norm."""
    require_tensors(*given)
    require_number(name, "eps", eps)
    x, weight, bias, residual = given
    sizes = (sizes,) if isinstance(sizes, int) else tuple(sizes)
    if not sizes or x.shape[-len(sizes) :] != sizes:
        raise ValueError(
            f"{name}: normalized_shape is {list(sizes)}, but must be the last sizes of input "
            f"{list(x.shape)}"
        )
    expected = (("weight", weight, sizes), ("bias", bias, sizes), ("residual", residual, x.shape))
    for label, tensor, shape in expected:
        if tensor is not None and tensor.shape != shape:
            raise ValueError(f"{name}: {label} is {list(tensor.shape)}, but must be {list(shape)}")
    x, residual = promoted(x, residual)
    op, rest = getattr(ops, name), (None, None, 1, eps, *spell_out(name, activation))
    y: Tensor
    if len(sizes) == 1 and 2 <= x.dim() <= MOST_AXES:
        y, _ = op(x, weight, bias, residual, *rest)
        return y
    rows = (math.prod(x.shape[: -len(sizes)]), math.prod(sizes))
    flat = [(x, rows), (weight, rows[1:]), (bias, rows[1:]), (residual, rows)]
    y, _ = op(*(None if tensor is None else tensor.reshape(to) for tensor, to in flat), *rest)
    return y.reshape(x.shape)


def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    *,
    activation: Activation | None = None,
    residual: Tensor | None = None,
) -> Tensor:
    """activation(`torch.nn.functional.layer_norm` + residual). See `instance_norm`.

    Over one axis, a permuted input is read in place, and the result is permuted alike.
    """
    given = (input, weight, bias, residual)
    return over_last_axes("layer_norm", given, normalized_shape, eps, activation)


def rms_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    eps: float | None = None,
    *,
    activation: Activation | None = None,
    residual: Tensor | None = None,
) -> Tensor:
    """activation(`torch.nn.functional.rms_norm` + residual). See `layer_norm`."""
    require_tensors(input)
    if eps is None:
        eps = torch.finfo(torch.float64 if input.dtype == torch.float64 else torch.float32).eps
    given = (input, weight, None, residual)
    return over_last_axes("rms_norm", given, normalized_shape, eps, activation)
