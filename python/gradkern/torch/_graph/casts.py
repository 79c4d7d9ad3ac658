"""Under autocast on a GPU, casts the weights of all our convolutions in one call, and likewise
their gradients. A kernel for each would cost the host more than the layers' own calls do."""

import operator
from collections import Counter, defaultdict
from typing import Any

from torch import fx

from gradkern.torch._graph import rules, steps
from gradkern.torch._graph.lifting import may_change_mode
from gradkern.torch._graph.nodes import example, is_plain_tensor, outline, replace


def unchanging_inputs(graph: fx.Graph) -> set[fx.Node]:
    """Those that only steps read, and that share their memory with no other."""
    inputs = [node for node in graph.find_nodes(op="placeholder") if is_plain_tensor(node)]
    owners = Counter(example(node).untyped_storage() for node in inputs)
    return {
        node
        for node in inputs
        if owners[example(node).untyped_storage()] == 1
        and all(user.target is steps.copy for user in node.users)
    }


def cast_together(graph: fx.Graph, copies: list[fx.Node], dtype: Any) -> None:
    with graph.inserting_before(copies[0]):
        casts = graph.call_function(steps.cast_all, ([each.kwargs["x"] for each in copies], dtype))
        results = [graph.call_function(operator.getitem, (casts, i)) for i in range(len(copies))]
    for copy, result in zip(copies, results, strict=True):
        result.meta["outline"] = outline(copy)._replace(dtype=dtype)
        replace(copy, result)


def batch_casts(graph: fx.Graph) -> None:
    inputs, modes = unchanging_inputs(graph), 0
    batches: dict[tuple[Any, ...], list[fx.Node]] = defaultdict(list)
    for node in graph.nodes:
        modes += may_change_mode(node)
        if node.target is not steps.copy or node.kwargs["x"] not in inputs or len(node.users) != 1:
            continue
        (conv,), term = node.users, outline(node)
        is_term = conv.target is steps.convolve and node in (conv.kwargs["w"], conv.kwargs["bias"])
        if is_term and term.dtype != outline(conv).dtype and rules.batches_casts(term):
            batches[modes, term.device, term.dtype, outline(conv).dtype].append(node)
    for (*_, dtype), copies in batches.items():
        if len(copies) > 1:
            cast_together(graph, copies, dtype)
