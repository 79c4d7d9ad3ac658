"""Separates the calls that we understand from the rest, which may do anything to their tensors.

The result of an understood call is *hidden*: a step holds its value, in the layout that suits us,
and a call that overwrites it only gives it a new value. The first other call that wants the tensor
*exposes* it, as a copy with the strides and the dtype that it had. From then on that copy is the
tensor, so views of it and writes to it work as they did. Steps read any tensor that is not hidden
through a copy too, which is made where the call stood.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx

from gradkern.torch._graph import steps
from gradkern.torch._graph.nodes import add_step, example, outline, present_values
from gradkern.torch._operator import Function

#: What a call that only computes may give. Any other may change a mode, as `no_grad` does.
VALUES = (torch.Tensor, torch.SymInt, torch.SymFloat, torch.SymBool, int, float, tuple, list)


@dataclass
class Lifted:
    """A tensor of the captured graph, which several nodes may name."""

    example: Any
    value: fx.Node
    is_hidden: bool = True


def axis_order(x: Any) -> tuple[int, ...]:
    """Outermost first. Of two axes with one stride, one of size 1 is the inner."""
    sizes, strides = present_values(x.shape), present_values(x.stride())
    return tuple(sorted(range(x.dim()), key=lambda axis: (-strides[axis], sizes[axis] == 1)))


def may_change_mode(node: fx.Node) -> bool:
    return "may_change_mode" in node.meta


class Lifting:
    def __init__(self, graph: fx.Graph) -> None:
        self.graph = graph
        self.lifted: dict[fx.Node, Lifted] = {}
        #: The copies of exposed tensors, made since the last call that could have changed one.
        self.copies: dict[fx.Node, fx.Node] = {}
        self.replaced: list[fx.Node] = []

    def run(self, understand: Callable[[fx.Node], bool]) -> None:
        """`understand` ends with `define`, `rename`, `follow` or `inspect`, or does nothing."""
        for node in list(self.graph.nodes):
            with self.graph.inserting_before(node):
                if not understand(node):
                    self.hand_over(node)
        for node in reversed(self.replaced):
            self.graph.erase_node(node)
        for node in reversed(self.graph.nodes):
            if node.target is steps.copy and not node.users:
                self.graph.erase_node(node)

    def hand_over(self, node: fx.Node) -> None:
        self.copies.clear()
        self.redirect(node, {})
        if node.op.startswith("call") and not isinstance(example(node), VALUES):
            node.meta["may_change_mode"] = True
            for tensor in self.lifted:  # so that no step moves into another mode
                self.exposed(tensor)

    def redirect(self, node: fx.Node, values: dict[fx.Node, fx.Node]) -> None:
        """Exposes the node's arguments, but for those that are given a value."""
        node.args, node.kwargs = fx.map_arg(
            (node.args, node.kwargs), lambda x: values[x] if x in values else self.exposed(x)
        )

    def is_hidden(self, x: Any) -> bool:
        return isinstance(x, fx.Node) and x in self.lifted and self.lifted[x].is_hidden

    def made_by(self, x: fx.Node, step: Function) -> bool:
        return self.is_hidden(x) and self.lifted[x].value.target is step

    def exposed(self, x: fx.Node) -> fx.Node:
        if x not in self.lifted:
            return x
        tensor = self.lifted[x]
        if tensor.is_hidden:
            tensor.value = self.copy(tensor.value, tensor.example.dtype, axis_order(tensor.example))
            tensor.is_hidden = False
        return tensor.value

    def copy(self, x: fx.Node, dtype: torch.dtype, order: tuple[int, ...] | None = None) -> fx.Node:
        result = outline(x)._replace(dtype=dtype)
        return add_step(self.graph, steps.copy, result, x=x, dtype=dtype, order=order)

    def term(self, x: fx.Node | None) -> fx.Node | None:
        """The present value of a weight or the like."""
        if x is None:
            return None
        if self.is_hidden(x):
            return self.lifted[x].value
        return self.copy(self.exposed(x), example(x).dtype)

    def image(self, x: fx.Node) -> fx.Node:
        """The present value of a tensor [N, C, spatial...]."""
        if self.is_hidden(x):
            return self.lifted[x].value
        tensor = self.exposed(x)
        if tensor not in self.copies:
            order = axis_order(example(x))
            self.copies[tensor] = add_step(
                self.graph, steps.enter, outline(x), x=tensor, order=order
            )
        return self.copies[tensor]

    def name(self, node: fx.Node, value: fx.Node, overwrites: fx.Node | None) -> None:
        if overwrites is None:
            self.lifted[node] = Lifted(example(node), value)
        else:
            self.lifted[node] = self.lifted[overwrites]
            self.lifted[node].value = value

    def define(
        self,
        node: fx.Node,
        step: Function,
        arguments: dict[str, Any],
        dtype: torch.dtype,
        overwrites: fx.Node | None = None,
    ) -> bool:
        """Replaces the call by a step. The tensor that it `overwrites` must be hidden."""
        value = add_step(self.graph, step, outline(node)._replace(dtype=dtype), **arguments)
        self.name(node, value, overwrites)
        self.replaced.append(node)
        return True

    def rename(self, node: fx.Node, x: fx.Node) -> bool:
        """Drops a call that returns the hidden x itself."""
        self.lifted[node] = self.lifted[x]
        self.replaced.append(node)
        return True

    def follow(self, node: fx.Node, operands: Sequence[Any], in_place: bool = False) -> bool:
        """Lets PyTorch's function work on those operands that are hidden, if any is. It must mind
        no layout, and give a new tensor, unless it overwrites the first operand `in_place`."""
        values = {x: self.lifted[x].value for x in operands if self.is_hidden(x)}
        if not values or (in_place and not self.is_hidden(operands[0])):
            return False
        for x, value in values.items():
            if outline(value).dtype != example(x).dtype or (in_place and x is operands[0]):
                values[x] = self.copy(value, example(x).dtype)
        self.redirect(node, values)
        self.name(node, node, operands[0] if in_place else None)
        return True

    def inspect(self, node: fx.Node, x: fx.Node) -> bool:
        """Lets a call read the sizes of the hidden x."""
        self.redirect(node, {x: self.lifted[x].value})
        return True
