"""Moves a residual, and then an activation, into the convolution or the norm before it."""

from torch import fx

from gradkern.torch._graph import steps
from gradkern.torch._graph.nodes import feeds_only, nodes_of, outline, replace, update


def has_room(node: fx.Node, user: fx.Node) -> bool:
    """Whether the node can take on what `user` does, as it has no activation yet."""
    if node.target not in (steps.convolve, steps.normalize) or not feeds_only(node, user):
        return False
    return bool(node.kwargs["layer"].activation == "identity")


def fuse_residual(add: fx.Node) -> None:
    x, y = add.kwargs["x"], add.kwargs["y"]
    if outline(x).dtype != outline(y).dtype:
        return
    for node, residual in ((x, y), (y, x)):
        if has_room(node, add) and "residual" not in node.kwargs:
            add.prepend(node)  # since the residual may be computed later
            update(node, residual=residual)
            replace(add, node)
            return


def fuse_activation(activate: fx.Node) -> None:
    node, kind, parameters = (activate.kwargs[name] for name in ("x", "kind", "parameters"))
    if has_room(node, activate):
        update(node, activation=kind, activation_parameters=parameters)
        replace(activate, node)


def fuse_epilogues(graph: fx.Graph) -> None:
    for node in nodes_of(graph, steps.add, steps.activate):
        (fuse_residual if node.target is steps.add else fuse_activation)(node)
