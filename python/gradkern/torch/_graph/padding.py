"""Merges a padding with zeros into the convolution that reads it."""

from torch import fx

from gradkern.torch._graph import steps
from gradkern.torch._graph.nodes import nodes_of, update


def merge_paddings(graph: fx.Graph) -> None:
    for conv in nodes_of(graph, steps.convolve):
        while (pad := conv.kwargs["x"]).target is steps.pad:
            layer = conv.kwargs["layer"]
            if layer.is_transposed:
                break
            sides = ((layer.padding, pad.kwargs["begin"]), (layer.padding_end, pad.kwargs["end"]))
            begin, end = ([a + b for a, b in zip(*side, strict=True)] for side in sides)
            update(conv, x=pad.kwargs["x"], padding=begin, padding_end=end)
            if not pad.users:
                graph.erase_node(pad)
