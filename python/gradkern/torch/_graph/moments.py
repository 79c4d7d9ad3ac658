"""Has a convolution take the moments of its result, for the norm that follows."""

import operator

from torch import fx

from gradkern.torch._graph import steps
from gradkern.torch._graph.nodes import nodes_of, outline, replace, update


def fuse_moments(graph: fx.Graph) -> None:
    for measure in nodes_of(graph, steps.measure):
        conv = measure.kwargs["x"]
        if conv.target is not steps.convolve:
            continue
        update(conv, moments_for=measure.kwargs["layer"].sets)
        users = list(conv.users)
        with graph.inserting_after(conv):
            y, moments = (graph.call_function(operator.getitem, (conv, i)) for i in range(2))
        y.meta["outline"] = outline(conv)
        for user in users:
            user.replace_input_with(conv, y)
        replace(measure, moments)
