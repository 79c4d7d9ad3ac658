"""What the passes know of a node's tensor, and how they edit a graph."""

import math
from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch import fx

from gradkern.torch._operator import Function


class Outline(NamedTuple):
    """Where shapes change, the sizes are those of the call that is being compiled."""

    shape: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device

    @property
    def elements(self) -> int:
        return math.prod(self.shape)


def present_values(sizes: Iterable[Any]) -> tuple[Any, ...]:
    """Unlike `int`, this does not tie the graph to them. One that depends on data is `None`."""
    return tuple(size if isinstance(size, int) else size.node.hint for size in sizes)


def example(node: Any) -> Any:
    """The fake value that the node gave when it was captured."""
    return node.meta.get("example_value") if isinstance(node, fx.Node) else None


def is_plain_tensor(node: Any) -> bool:
    """Whether it is dense and not empty, has known sizes, and is of no subclass."""
    x = example(node)
    if type(x).__name__ != "FakeTensor" or x.layout != torch.strided or x.is_nested:
        return False
    return all(present_values(x.shape)) and None not in present_values(x.stride())


def are_constant(*values: Any) -> bool:
    nodes: list[fx.Node] = []
    fx.map_arg(values, nodes.append)
    return not nodes


def is_static(x: fx.Node, axes: slice = slice(None)) -> bool:
    return all(isinstance(size, int) for size in example(x).shape[axes])


def outline(node: fx.Node) -> Outline:
    if "outline" in node.meta:
        known: Outline = node.meta["outline"]
        return known
    x = example(node)
    return Outline(present_values(x.shape), x.dtype, x.device)


def add_step(graph: fx.Graph, step: Function, result: Outline, **arguments: Any) -> fx.Node:
    node = graph.call_function(step, kwargs=arguments)
    node.meta["outline"] = result
    return node


def nodes_of(graph: fx.Graph, *steps: Function) -> list[fx.Node]:
    return [node for node in graph.nodes if node.target in steps]


def unshared_inputs(graph: fx.Graph) -> set[fx.Node]:
    """Those that share their memory with no other."""
    inputs = [node for node in graph.find_nodes(op="placeholder") if is_plain_tensor(node)]
    owners = Counter(example(node).untyped_storage() for node in inputs)
    return {node for node in inputs if owners[example(node).untyped_storage()] == 1}


def feeds_only(node: fx.Node, user: fx.Node) -> bool:
    """Whether the node's one use is as one argument of `user`."""
    return len(node.users) == 1 and sum(each is node for each in user.kwargs.values()) == 1


def source(user: fx.Node, step: Function) -> fx.Node | None:
    """The node that gives `user` its x, if that is such a step and has no other use."""
    node = user.kwargs["x"]
    return node if node.target is step and feeds_only(node, user) else None


def update(node: fx.Node, **changes: Any) -> None:
    """Sets arguments of a step, or fields of its layer."""
    layer = node.kwargs["layer"]
    fields = {name: changes.pop(name) for name in layer._fields if name in changes}
    node.kwargs = {**node.kwargs, **changes, "layer": layer._replace(**fields)}


def replace(old: fx.Node, new: fx.Node) -> None:
    old.replace_all_uses_with(new)
    old.graph.erase_node(old)
