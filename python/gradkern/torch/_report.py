"""Lists who runs each layer of a model, and why."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, nn

from gradkern.torch._convert import is_convertible, obstacle, require_model
from gradkern.torch._verdict import LOG, Verdict, theirs


class Row(NamedTuple):
    layer: str  #: as in `named_modules`
    kind: str
    input: tuple[int, ...] | None  #: its shape, or `None` if the layer was not called
    runner: Literal["gradkern", "PyTorch"] | None
    reason: str


class Report(list[Row]):
    """A list that prints as a table."""

    def __str__(self) -> str:
        lines: list[tuple[str, ...]] = [Row._fields]
        for row in self:
            shape = "x".join(map(str, row.input or ()))
            lines.append((row.layer, row.kind, shape, row.runner or "", row.reason))
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def report(model: nn.Module, /, *args: Any, **kwargs: Any) -> Report:
    """Runs `model(*args, **kwargs)` once, and lists who ran each layer, and why.

    The choice depends on the input, on autocast and on whether a gradient is needed, so call this
    as the model is called. It undoes writes to buffers and draws of random numbers. A layer
    has a row for each of its calls that differs from the earlier ones.
    """
    require_model("report", model)
    layers = {name: x for name, x in model.named_modules() if is_convertible(x) or obstacle(x)}
    rows: dict[str, list[Row]] = {name: [] for name in layers}
    log: list[Verdict] = []
    starts: list[int] = []

    def finish(name: str, layer: nn.Module, given: tuple[Any, ...], named: Any, _: Any) -> None:
        start = starts.pop()
        verdicts, log[start:] = log[start:], []
        if reason := obstacle(layer):
            verdicts = verdicts if any(v.is_ours for v in verdicts) else [theirs(reason)]
        x = next((x for x in (*given, *named.values()) if isinstance(x, Tensor)), None)
        shape = () if x is None or x.is_nested else tuple(x.shape)
        for is_ours, reason in verdicts or [theirs("it calls no function that gradkern has")]:
            runner: Any = "gradkern" if is_ours else "PyTorch"
            rows[name].append(Row(name, type(layer).__name__, shape, runner, reason))

    with contextlib.ExitStack() as stack:
        for name, layer in layers.items():
            if is_convertible(layer) or not hasattr(layer, "original_name"):  # TorchScript's
                stack.enter_context(
                    layer.register_forward_pre_hook(lambda *_: starts.append(len(log)))
                )
                after = functools.partial(finish, name)
                stack.enter_context(layer.register_forward_hook(after, with_kwargs=True))
        stack.enter_context(without_a_trace(model, [*args, *kwargs.values()]))
        stack.callback(LOG.reset, LOG.set(log))
        model(*args, **kwargs)

    for name, layer in layers.items():
        if not rows[name]:
            reason = obstacle(layer)
            runner: Any = reason and "PyTorch"
            rows[name] = [
                Row(name, type(layer).__name__, None, runner, reason or "it was not called")
            ]
    return Report(row for calls in rows.values() for row in dict.fromkeys(calls))


@contextlib.contextmanager
def without_a_trace(model: nn.Module, inputs: list[Any]) -> Iterator[None]:
    """Runs a compiled model eagerly, and afterwards restores the buffers and the generators."""
    buffers = [(x, x.detach().clone()) for x in model.buffers() if not nn.parameter.is_lazy(x)]
    names = [(x, dict(x.named_buffers(recurse=False))) for x in model.modules()]
    tensors = [x for x in (*inputs, *model.parameters()) if isinstance(x, Tensor)]
    cards = {x.device.index for x in tensors if x.is_cuda}
    try:
        with torch.random.fork_rng(cards), torch.compiler.set_stance("force_eager"):
            yield
    finally:
        for buffer, before in buffers:
            restore(buffer, before)
        for module, own in names:  # a layer may replace a buffer, where PyTorch's write to theirs
            for name, buffer in own.items():
                if getattr(module, name, buffer) is not buffer:
                    setattr(module, name, buffer)


def restore(buffer: Tensor, before: Tensor) -> None:
    """Through `data`, which leaves the version alone for a backward pass that is still to come."""
    if buffer.shape != before.shape:  # a quantizer's observer resizes its own
        buffer.data = before
        return
    target = buffer.data
    if buffer.layout == torch.strided:
        for axis, stride in enumerate(buffer.stride()):
            if stride == 0 and buffer.shape[axis] > 1:  # `copy_` refuses an expanded axis
                target, before = target.narrow(axis, 0, 1), before.narrow(axis, 0, 1)
    target.copy_(before)
