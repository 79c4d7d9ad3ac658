"""Finds the graphs that must stay as they are, since a copy or a moved step would not do there."""

import torch
from torch import fx

#: These ask autograd about a tensor, of which they would be handed a copy.
AUTOGRAD_CALLS = ("grad", "backward", "register_hook", "retain_grad")
#: Our operators have no rules for the transforms of `torch.func`, nor for forward mode.
TRANSFORM_MODULES = ("functorch", "forward_ad")


def changes_shape_in_place(name: str) -> bool:
    """Such as `unsqueeze_`, after which a node's example no longer shows what the node gave."""
    if not name.endswith("_") or name.endswith("__") or not hasattr(torch.ops.aten, name):
        return False
    operator = getattr(torch.ops.aten, name)
    tags = (getattr(operator, each).tags for each in operator.overloads())
    return any(torch.Tag.inplace_view in each for each in tags)


def names_a_stream(node: fx.Node) -> bool:
    """The passes move steps, and would leave them on the wrong stream or past their event."""
    is_annotated = node.meta.get("custom", {}).get("stream") is not None
    return is_annotated or str(node.target).startswith("streams.")


def is_hazard(node: fx.Node) -> bool:
    if node.op not in ("call_function", "call_method"):
        return False
    if names_a_stream(node):
        return True
    name = str(getattr(node.target, "__name__", node.target)).partition(".")[0]
    module = getattr(node.target, "__module__", None) or ""
    if name in AUTOGRAD_CALLS or "dual" in name.split("_"):
        return True
    return any(part in module for part in TRANSFORM_MODULES) or changes_shape_in_place(name)


def has_hazard(graph: fx.Graph) -> bool:
    return any(map(is_hazard, graph.nodes))
