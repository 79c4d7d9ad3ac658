"""Moves a norm or an activation, or both, into the convolution that reads the result.

That result is then not saved for the backward pass.
"""

from typing import Any

from torch import fx

from gradkern.torch._graph import rules, steps
from gradkern.torch._graph.nodes import feeds_only, nodes_of, outline, update


def as_prologue(node: fx.Node) -> dict[str, Any] | None:
    """What to change in a convolution, so that it does this step first."""
    given = dict(node.kwargs)
    if node.target is steps.normalize and "residual" not in given:
        _, eps, kind, parameters = given.pop("layer")
        return {**given, "eps": eps, "prologue": kind, "prologue_parameters": parameters}
    if node.target is steps.activate and rules.fuses_bare_activation(outline(node)):
        return {
            "x": given["x"],
            "prologue": given["kind"],
            "prologue_parameters": given["parameters"],
        }
    return None


def fuse_prologues(graph: fx.Graph) -> None:
    for conv in nodes_of(graph, steps.convolve):
        node = conv.kwargs["x"]
        changes = as_prologue(node)
        if changes and feeds_only(node, conv) and outline(node).dtype == outline(conv).dtype:
            update(conv, **changes)
            graph.erase_node(node)
