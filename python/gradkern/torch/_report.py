"""Lists who runs each layer of a model, and why."""

import collections
import contextlib
import functools
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, nn

from gradkern.torch._convert import hooked_methods, is_convertible, obstacle, require_model
from gradkern.torch._hook import hooks_of
from gradkern.torch._operator import Function
from gradkern.torch._verdict import LOG, Verdict, theirs

NO_FUNCTION = theirs("it calls no function that gradkern has")
FUNCTIONAL = "the model reads its weights without calling it, and functional calls stay PyTorch's"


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
    log: list[Verdict] = []
    observers = [
        Observer(name, layer, log)
        for name, layer in model.named_modules()
        if is_convertible(layer) or obstacle(layer)
    ]
    with without_a_trace(model, [*args, *kwargs.values()]), contextlib.ExitStack() as stack:
        for observer in observers:
            observer.attach(stack)
        stack.callback(LOG.reset, LOG.set(log))
        model(*args, **kwargs)
    return Report(row for observer in observers for row in observer.rows())


class Observer:
    """Gathers the rows of one layer."""

    def __init__(self, name: str, layer: nn.Module, log: list[Verdict]) -> None:
        self.name, self.layer, self.log = name, layer, log
        self.calls: list[tuple[tuple[int, ...], Verdict]] = []
        self.starts: list[int] = []  # the log's length when each unfinished call began
        self.tables: list[WatchedTable] = []

    def attach(self, stack: contextlib.ExitStack) -> None:
        layer = self.layer
        if not is_convertible(layer) and hasattr(layer, "original_name"):  # TorchScript's
            return
        stack.enter_context(layer.register_forward_pre_hook(self.start))
        stack.enter_context(layer.register_forward_hook(self.finish, with_kwargs=True))
        for hook in hooks_of(layer).values():
            if hook.name in hooked_methods(type(layer)):
                replace(stack, hook, "body", functools.partial(self.run, hook.body))
        for part in layer.modules():  # a parametrization keeps the weight in a child
            for name in ("_parameters", "_buffers"):
                self.tables.append(WatchedTable(vars(part)[name]))
                replace(stack, part, name, self.tables[-1])

    def start(self, *_: Any) -> None:
        self.starts.append(len(self.log))

    def finish(self, layer: nn.Module, args: tuple[Any, ...], kwargs: Any, _: Any) -> None:
        start = self.starts.pop()
        verdicts, self.log[start:] = self.log[start:], []
        if reason := obstacle(layer):
            verdicts = verdicts if any(v.is_ours for v in verdicts) else [theirs(reason)]
        x = next((x for x in (*args, *kwargs.values()) if isinstance(x, Tensor)), None)
        shape = () if x is None or x.is_nested else tuple(x.shape)
        self.calls += [(shape, verdict) for verdict in verdicts or [NO_FUNCTION]]

    def run(self, body: Function, layer: nn.Module, method: Any, args: Any, kwargs: Any) -> Any:
        """Sees a direct call of `forward`, which PyTorch's hooks do not."""
        if self.starts:
            return body(layer, method, args, kwargs)
        self.start()
        result = body(layer, method, args, kwargs)
        self.finish(layer, args, kwargs, result)
        return result

    def rows(self) -> list[Row]:
        row = functools.partial(Row, self.name, type(self.layer).__name__)
        if self.calls:
            return [
                row(shape, "gradkern" if is_ours else "PyTorch", reason)
                for shape, (is_ours, reason) in dict.fromkeys(self.calls)
            ]
        if reason := obstacle(self.layer):
            return [row(None, "PyTorch", reason)]
        if any(table.was_read for table in self.tables):
            return [row(None, "PyTorch", FUNCTIONAL)]
        return [row(None, None, "it was not called")]


class WatchedTable(collections.UserDict[str, Any]):
    """Stands for a module's table of tensors, and notes whether one is read by its name."""

    def __init__(self, table: dict[str, Any]) -> None:
        self.data, self.was_read = table, False

    def __getitem__(self, name: str) -> Any:
        self.was_read = True
        return self.data[name]

    def items(self) -> Any:
        """`parameters()` walks over every layer, and so tells nothing about this one."""
        return self.data.items()


def replace(stack: contextlib.ExitStack, owner: object, name: str, value: object) -> None:
    """Until the stack closes."""
    stack.callback(vars(owner).__setitem__, name, vars(owner)[name])
    vars(owner)[name] = value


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
