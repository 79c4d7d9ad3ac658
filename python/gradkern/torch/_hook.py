"""Replaces a method of one module, and follows that module into its copies.

A hook lies in its module's `__dict__`, where Python does not bind it, so it has to know its module.
It does by a weak reference, or a model's memory would wait for the garbage collector. Copies begin
with the original's `__dict__`, and so `follow_copies` gives each of them hooks of its own.
"""

import copy
import inspect
import sys
import weakref
from pathlib import Path
from types import MethodType
from typing import Any

from torch import Tensor, nn
from torch.compiler import is_dynamo_compiling

from gradkern._extensions import cpu
from gradkern.torch._kernel import is_under
from gradkern.torch._operator import Function
from gradkern.torch._verdict import LOG

PYTORCH_LAYERS = str(Path(inspect.getfile(nn.Module)).parent)
#: The attribute with the sizes of input, on the CPU and a GPU, under which a layer's hooks would
#: only call its method. They then do so at once, since a network may have hundreds of such layers.
IDLE_UNDER = "_gradkern_idle_under"


class Hook:
    """Stands for the method `name` of `module`.

    It calls `body(module, method, args, kwargs)`, with the method that the class has at the time.
    """

    def __init__(self, module: nn.Module, name: str, body: Function) -> None:
        self.module, self.name, self.body = weakref.ref(module), name, body
        # A bound method may outlive its module, as in `convert(layer).forward(x)`. The stand-in
        # shares the module's table of parameters, and keeps no tensor alive by itself.
        self.stand_in = object.__new__(type(module))
        kept = {key: x for key, x in vars(module).items() if not isinstance(x, Hook | Tensor)}
        vars(self.stand_in).update(kept)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        module = self.module()
        if module is None:  # as in `owner`, whose call would be felt in a tiny layer
            module = self.stand_in
        is_compiling = is_dynamo_compiling()
        if not is_compiling and cpu.is_called_by(module):
            floors = module.__dict__.get(IDLE_UNDER)
            if floors and args and is_under(args[0], floors) and LOG.get() is None:
                return getattr(type(module), self.name)(module, *args, **kwargs)
        elif not is_compiling:
            # A clone that was made by copying `__dict__`, as meta-learning libraries do, has told
            # us nothing. Only PyTorch's frame knows which module is being called.
            caller = sys._getframe(1)
            if caller.f_code.co_filename.startswith(PYTORCH_LAYERS):
                called = caller.f_locals.get("self", module)
                if called is not module and vars(called).get(self.name) is self:
                    module = rebind(called)
        return self.body(module, getattr(type(module), self.name), args, kwargs)

    def owner(self) -> nn.Module:
        module = self.module()
        return self.stand_in if module is None else module

    def __reduce__(self) -> tuple[Any, ...]:
        return Hook, (self.owner(), self.name, self.body)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Hook":
        memo[id(self)] = self  # a module's own `__deepcopy__` may not expect to meet itself
        return Hook(copy.deepcopy(self.owner(), memo), self.name, self.body)

    # To `inspect`, and so to TorchScript and the exporters, a hook is the class's own method.

    @property
    def __wrapped__(self) -> MethodType:
        module = self.owner()
        return MethodType(getattr(type(module), self.name), module)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """`torch.compile` must learn the truth, or it would trace the class's method."""
        return MethodType if sys._getframe(1).f_globals is vars(inspect) else Hook


def hooks_of(module: nn.Module) -> dict[str, Hook]:
    return {
        key: value
        for key, value in vars(module).items()
        if type(value) is Hook and value.name == key
    }


def hook(module: nn.Module, name: str, body: Function) -> None:
    """Yields to a method that someone else has put there."""
    if name not in vars(module):
        vars(module)[name] = Hook(module, name, body)


def unhook(module: nn.Module) -> None:
    for name in hooks_of(module):
        del vars(module)[name]


def rebind(module: nn.Module) -> nn.Module:
    for name, inherited in hooks_of(module).items():
        vars(module)[name] = Hook(module, name, inherited.body)
    return module


def follow_copies(module: nn.Module) -> None:
    hook(module, "__reduce_ex__", reduce)  # for copy.copy, copy.deepcopy and pickle
    if hasattr(module, "_replicate_for_data_parallel"):
        hook(module, "_replicate_for_data_parallel", replicate)


def replicate(module: nn.Module, method: Function, *_: Any) -> nn.Module:
    return rebind(method(module))


def reduce(module: nn.Module, method: Function, args: tuple[int], _: Any) -> tuple[Any, ...]:
    make, arguments, *rest = method(module, *args)
    return remake, (make, arguments), *rest


def remake(make: Function, arguments: tuple[Any, ...]) -> Any:
    """A blank module, which rebinds its hooks as it receives them with its state."""
    module = make(*arguments)
    hook(module, "__setstate__", restore)
    return module


def restore(module: nn.Module, method: Function, args: tuple[Any], _: Any) -> None:
    del vars(module)["__setstate__"]
    method(module, *args)
    rebind(module)
