"""Moves a norm, with its activation, into the convolution that reads it.

The normalised tensor is then not saved for the backward pass.
"""

from torch import fx

from gradkern.torch._graph import steps
from gradkern.torch._graph.nodes import nodes_of, outline, source, update


def fuse_prologues(graph: fx.Graph) -> None:
    for conv in nodes_of(graph, steps.convolve):
        norm = source(conv, steps.normalize)
        if norm is None or "residual" in norm.kwargs or outline(norm).dtype != outline(conv).dtype:
            continue
        tensors = dict(norm.kwargs)
        _, eps, kind, parameters = tensors.pop("layer")
        update(conv, **tensors, eps=eps, prologue=kind, prologue_parameters=parameters)
        graph.erase_node(norm)
