"""Folds a batch norm in evaluation into the weights of the convolution before it.

The graph does the folding on every call, so the weights are never stale. That costs a pass over
them, and saves one over the result.
"""

import operator

from torch import fx

from gradkern.torch._graph import rules, steps
from gradkern.torch._graph.nodes import nodes_of, outline, replace, source, update


def fold_batch_norms(graph: fx.Graph) -> None:
    for norm in nodes_of(graph, steps.rescale):
        conv = source(norm, steps.convolve)
        if conv is None or not rules.folds(outline(conv.kwargs["w"]), outline(conv)):
            continue
        own = {name: conv.kwargs[name] for name in ("w", "bias", "layer")}
        terms = {name: term for name, term in norm.kwargs.items() if name != "x"}
        with graph.inserting_before(norm):
            pair = graph.call_function(steps.fold, kwargs=own | terms)
            w, bias = (graph.call_function(operator.getitem, (pair, i)) for i in range(2))
        w.meta["outline"] = outline(own["w"])
        norm.prepend(conv)
        update(conv, w=w, bias=bias)
        replace(norm, conv)
