"""Under autocast on a GPU, casts the layers' weights in one call, and likewise their gradients. A
kernel for each would cost the host more than the layers' own calls do."""

import operator
from collections import defaultdict
from typing import Any

from torch import fx
from torch.nn import functional

from gradkern.torch._graph import rules, steps
from gradkern.torch._graph.choice import PLAIN, TRANSPOSED
from gradkern.torch._graph.lifting import may_change_mode
from gradkern.torch._graph.nodes import (
    add_step,
    example,
    is_plain_tensor,
    nodes_of,
    outline,
    replace,
    unshared_inputs,
)
from gradkern.torch._layout import has_channels_inside

#: The layers that PyTorch may run. Their weight and bias come after their input.
LAYERS = (functional.linear, *PLAIN, *TRANSPOSED)


def terms_of(layer: fx.Node) -> tuple[Any, ...]:
    if layer.target is steps.convolve:
        return layer.kwargs["w"], layer.kwargs["bias"]
    return layer.args[1:3] if layer.target in LAYERS else ()


def copy_terms(layer: fx.Node, inputs: set[fx.Node]) -> None:
    """Has one of PyTorch's layers read its weights through copies, as ours do. Only in training,
    which keeps the casts in any case, and not where Inductor's cast would also transpose."""
    if not (is_plain_tensor(layer) and example(layer).requires_grad):
        return
    for x in filter(inputs.__contains__, terms_of(layer)):
        term, is_ready = outline(x), example(x).dim() < 3 or has_channels_inside(example(x))
        is_cast = term.dtype != outline(layer).dtype and len(x.users) == 1
        if is_cast and is_ready and rules.batches(term) and rules.is_launch_bound(term):
            with layer.graph.inserting_before(layer):
                copy = add_step(layer.graph, steps.copy, term, x=x, dtype=term.dtype)
            layer.replace_input_with(x, copy)


def cast_together(graph: fx.Graph, copies: list[fx.Node], dtype: Any) -> None:
    with graph.inserting_before(copies[0]):
        casts = graph.call_function(steps.cast_all, ([each.kwargs["x"] for each in copies], dtype))
        results = [graph.call_function(operator.getitem, (casts, i)) for i in range(len(copies))]
    for copy, result in zip(copies, results, strict=True):
        result.meta["outline"] = outline(copy)._replace(dtype=dtype)
        replace(copy, result)


def batch_casts(graph: fx.Graph) -> None:
    inputs, modes = unshared_inputs(graph), 0
    for layer in nodes_of(graph, *LAYERS):
        copy_terms(layer, inputs)
    unchanging = {x for x in inputs if all(user.target is steps.copy for user in x.users)}
    batches: dict[tuple[Any, ...], list[fx.Node]] = defaultdict(list)
    for node in graph.nodes:
        modes += may_change_mode(node)
        if node.target is steps.copy and node.kwargs["x"] in unchanging and len(node.users) == 1:
            (layer,), term = node.users, outline(node)
            is_cast = node in terms_of(layer) and term.dtype != outline(layer).dtype
            if is_cast and rules.batches(term):
                batches[modes, term.device, term.dtype, outline(layer).dtype].append(node)
    for (*_, dtype), copies in batches.items():
        if len(copies) > 1:
            cast_together(graph, copies, dtype)
