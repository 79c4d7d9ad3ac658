"""Turns the convolution of a concatenation into a sum of convolutions, one for each part.

The parts are then never copied, and each convolution adds the one before in its epilogue.
"""

from torch import fx

from gradkern.torch._graph import rules, steps
from gradkern.torch._graph.nodes import add_step, nodes_of, outline, replace, source


def split(conv: fx.Node, parts: list[fx.Node]) -> fx.Node:
    graph, w, y = conv.graph, conv.kwargs["w"], outline(conv)
    total, start = None, 0
    for part in parts:
        count = outline(part).shape[1]
        outputs, _, *taps = outline(w).shape
        narrowed = outline(w)._replace(shape=(outputs, count, *taps))
        share = add_step(graph, steps.input_channels, narrowed, w=w, start=start, count=count)
        own = {"x": part, "w": share, "bias": conv.kwargs["bias"] if total is None else None}
        term = add_step(graph, steps.convolve, y, **{**conv.kwargs, **own})
        total = term if total is None else add_step(graph, steps.add, y, x=term, y=total)
        start += count
    return total


def split_concatenations(graph: fx.Graph) -> None:
    for conv in nodes_of(graph, steps.convolve):
        joined, layer = source(conv, steps.concatenate), conv.kwargs["layer"]
        if joined is None or layer.groups != 1 or layer.is_transposed:
            continue
        parts = joined.kwargs["parts"]
        if rules.splits([*map(outline, parts)], outline(conv.kwargs["w"]), outline(conv)):
            with graph.inserting_before(conv):
                total = split(conv, parts)
            replace(conv, total)
            graph.erase_node(joined)
