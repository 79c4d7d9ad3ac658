"""The rows that `norms_torch.py` times, each as gradkern runs it and as its peers do."""

from collections.abc import Callable, Sequence
from typing import Any

import gradkern.torch as gkt
import torch
from python_rows import GPU_BATCH_FACTOR, Job, Row, Step, check_result, memory_format, sizes
from torch import Tensor
from torch.nn import functional

DTYPES = {"cpu": torch.float32, "cuda": torch.bfloat16}
#: Of the relative L2 error. In f32 it allows for a few cells that rounding moves across a kink.
TOLERANCES = {"cpu": 5e-3, "cuda": 3e-2}


def shape_of(row: Row) -> list[int]:
    return [int(row["batch"]), int(row["channels"]), *sizes(row["input"])]


def random_tensor(shape: Sequence[int], layout: str, device: str) -> Tensor:
    order = memory_format(len(shape), layout)
    return torch.empty(shape, dtype=DTYPES[device], device=device, memory_format=order).normal_()


def with_gradients(function: Callable[..., Tensor], inputs: list[Tensor], dy: Tensor) -> Step:
    leaves = [x.detach().requires_grad_() for x in inputs]

    def step() -> list[Tensor]:
        y = function(*leaves)
        return [y, *torch.autograd.grad(y, leaves, dy)]

    return step


def in_f32(function: Callable[..., Tensor], inputs: list[Tensor], dy: Tensor) -> Any:
    """PyTorch's 16-bit and channels-last kernels are not all accurate enough to check ours."""
    *inputs, dy = (x.float().contiguous() for x in (*inputs, dy))
    return with_gradients(function, inputs, dy)()


def check(row: Row, results: Sequence[Tensor], expected: Sequence[Tensor]) -> None:
    for ours, right in zip(results, expected, strict=True):
        check_result(row["name"], ours, right, TOLERANCES[ours.device.type])


def norm_of(row: Row, library: Any, **keywords: Any) -> Callable[..., Tensor]:
    """In training. A batch norm updates its running statistics."""
    kind, channels = row["norm"], int(row["channels"])
    if kind == "group":
        groups = int(row["groups"])
        return lambda x, *terms: library.group_norm(x, groups, *terms, **keywords)
    if kind == "layer":
        return lambda x, *terms: library.layer_norm(
            x.movedim(1, -1), [channels], *terms, **keywords
        ).movedim(-1, 1)
    if kind == "instance":
        return lambda x, *terms: library.instance_norm(x, None, None, *terms, **keywords)
    mean, variance = (torch.ones(channels, device=row["device"]) for _ in range(2))
    return lambda x, *terms: library.batch_norm(x, mean, variance, *terms, True, **keywords)


def pytorch_pair(row: Row) -> Callable[..., Tensor]:
    norm = norm_of(row, functional)
    if not row["activation"]:
        return norm
    activation = getattr(functional, row["activation"])
    return lambda *inputs: activation(norm(*inputs))


def norm_operands(row: Row, layout: str) -> tuple[list[Tensor], Tensor]:
    """x, the weight and the bias, and then dy."""
    x, dy = (random_tensor(shape_of(row), layout, row["device"]) for _ in range(2))
    # On a GPU, PyTorch's group and layer norm take no f32 parameters beside 16-bit tensors.
    dtype = x.dtype if row["norm"] in ("group", "layer") else torch.float32
    weight, bias = (torch.rand(x.shape[1], dtype=dtype, device=x.device) for _ in range(2))
    return [x, weight + 0.5, bias - 0.5], dy


def compiled_pair(row: Row, inputs: list[Tensor], dy: Tensor) -> Step:
    torch.compiler.reset()  # since the rows share their code, and would pass its limit of variants
    step = with_gradients(torch.compile(pytorch_pair(row), dynamic=False), inputs, dy)
    step()
    return step


def fill_compiler_cache(row: Row, layout: str) -> None:
    compiled_pair(row, *norm_operands(row, layout))


def norm_job(row: Row, layout: str, compiled: bool) -> Job:
    """Both passes. The copy moves the bytes of six reads and two writes, in four tensors."""
    inputs, dy = norm_operands(row, layout)
    ours = with_gradients(norm_of(row, gkt, activation=row["activation"] or None), inputs, dy)
    check(row, ours(), in_f32(pytorch_pair(row), inputs, dy))
    x, y, dx = inputs[0], torch.empty_like(dy), torch.empty_like(dy)
    job = {
        "ours": ours,
        "copy": lambda: [y.copy_(x), dx.copy_(dy), y.copy_(x), dx.copy_(dy)],
        "eager": with_gradients(pytorch_pair(row), inputs, dy),
    }
    return job | {"compiled": compiled_pair(row, inputs, dy)} if compiled else job


def resampling_of(row: Row, library: Any) -> Callable[[Tensor], Any]:
    operation = row["operation"]
    if not operation.endswith("pool"):
        size = sizes(row["output"])
        return lambda x: library.interpolate(x, size, mode=operation)
    suffix = "" if library is gkt else f"{len(sizes(row['input']))}d"
    function = getattr(library, operation + suffix)
    params = [sizes(row[key]) for key in ("output", "kernel", "stride", "padding") if row[key]]
    return lambda x: function(x, *params)


def resampling_jobs(row: Row, layout: str, device: str) -> dict[str, Job]:
    """A job for each pass."""
    shape = shape_of(row)
    shape[0] *= GPU_BATCH_FACTOR if device == "cuda" else 1
    x = random_tensor(shape, layout, device)
    ours, peer = resampling_of(row, gkt), resampling_of(row, functional)
    dy = random_tensor(peer(x).shape, layout, device)
    check(row, with_gradients(ours, [x], dy)(), in_f32(peer, [x], dy))

    def backward(function: Callable[[Tensor], Tensor]) -> Step:
        y = function(leaf := x.detach().requires_grad_())
        return lambda: torch.autograd.grad(y, leaf, dy, retain_graph=True)

    return {
        "forward": {"ours": lambda: ours(x), "eager": lambda: peer(x)},
        "backward": {"ours": backward(ours), "eager": backward(peer)},
    }


def moments_job(row: Row, layout: str) -> Job:
    """The 3x3x3 convolution that feeds an instance norm, with that norm's moments and without."""
    x = random_tensor(shape_of(row), layout, row["device"])
    w = random_tensor([x.shape[1], x.shape[1], 3, 3, 3], layout, row["device"])
    job: Job = {
        "ours": lambda: gkt.fused_conv(x, w, padding=1, moments_for="instance"),
        "plain": lambda: gkt.fused_conv(x, w, padding=1),
    }
    y = job["plain"]().float()
    variance, mean = torch.var_mean(y.flatten(2), 2, correction=0)
    ours, moments = job["ours"]()
    check(row, [ours, *moments.unbind(2)], [y, mean, variance])
    return job
