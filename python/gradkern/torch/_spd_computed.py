"""Attributes that a layer computes from a parameter, where a write would be lost in silence."""

import copy
from collections.abc import Callable, Sequence
from typing import Any, Self

import torch
from torch import Tensor

from gradkern.torch._internals import is_alias_of

IN_PLACE_OPERATORS = frozenset(
    f"__i{name}__" for name in ("add", "sub", "mul", "div", "truediv", "floordiv", "mod", "pow")
)


def lost_write(advice: str) -> RuntimeError:
    return RuntimeError(f"A write here would be lost: {advice}")


class ReadOnly(Tensor):
    """Refuses writes, as do its views, its `data` and what `detach` gives. Any other result of it
    is a plain tensor."""

    advice: str

    @classmethod
    def of(cls, tensor: Tensor, advice: str) -> Tensor:
        if torch.compiler.is_compiling():
            return tensor
        guarded: Self = tensor.as_subclass(cls)
        guarded.advice = advice
        return guarded

    @classmethod
    def __torch_function__(
        cls,
        func: Callable[..., Any],
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        for target in read_only_among(written_by(func, args, kwargs)):
            raise lost_write(target.advice)

        def call() -> Any:
            result = func(*args, **kwargs)
            sources = read_only_among([*args, *kwargs.values()])
            if type(result) in (tuple, list):
                return type(result)(guard_alias(part, sources) for part in result)
            return guard_alias(result, sources)

        # The base class runs a function with the overrides of subclasses switched off.
        return Tensor.__torch_function__(call, ())

    def numpy(self, *, force: bool = False) -> Any:
        array = self.as_subclass(Tensor).numpy(force=force)
        array.flags.writeable = False
        return array

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "_is_param":  # `nn.Parameter` adopts it, so writes have an effect from now on
            name, value = "__class__", torch.nn.Parameter
        super().__setattr__(name, value)

    def __format__(self, spec: str) -> str:
        return format(self.as_subclass(Tensor), spec)

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        return copy.deepcopy(self.as_subclass(Tensor), memo)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.as_subclass(Tensor).__reduce_ex__(protocol)


def written_by(func: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
    """The arguments whose values the call changes, by PyTorch's conventions of naming."""
    name = getattr(func, "__name__", "").partition(".")[0]  # an overload is "add_.Tensor"
    in_place = (
        (name.endswith("_") and not name.endswith("__") and name != "requires_grad_")
        or name in IN_PLACE_OPERATORS
        or name == "__setitem__"
        or (name == "__set__" and getattr(func, "__self__", None) is Tensor.data)
        or kwargs.get("inplace")
    )
    return [*args, *kwargs.values()][:1] if in_place else [kwargs.get("out")]


def read_only_among(values: Sequence[Any]) -> list[ReadOnly]:
    groups = (value if isinstance(value, tuple | list) else [value] for value in values)
    return [value for group in groups for value in group if isinstance(value, ReadOnly)]


def guard_alias(result: Any, sources: list[ReadOnly]) -> Any:
    for source in sources:
        if type(result) is Tensor and is_alias_of(result, source):
            return ReadOnly.of(result, source.advice)
    return result
