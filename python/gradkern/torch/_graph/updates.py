"""On a GPU, updates the running statistics of all our batch norms in one call, and likewise the
counters of all norms. Inductor would launch three kernels for each."""

import math
from collections import defaultdict
from typing import Any

import torch
from torch import fx

from gradkern.torch._graph import operators, rules, steps
from gradkern.torch._graph.nodes import are_constant, example, nodes_of, outline, unshared_inputs


def is_private(buffer: Any, inputs: set[fx.Node]) -> bool:
    """Whether nothing else in the graph can tell when it is updated."""
    if buffer not in inputs or len(buffer.users) != 1:
        return False
    return rules.batches(outline(buffer)) and not example(buffer).requires_grad


def replace_all(nodes: list[fx.Node], operator: Any, *arguments: Any) -> None:
    graph = nodes[0].graph
    with graph.inserting_after(nodes[-1]):
        graph.call_function(operator, arguments)
    for node in nodes:
        graph.erase_node(node)


def batch_statistics(graph: fx.Graph, inputs: set[fx.Node]) -> None:
    batches: dict[tuple[Any, ...], list[fx.Node]] = defaultdict(list)
    for node in nodes_of(graph, steps.track):
        moments, mean, variance, momentum, cells = node.args
        if not (is_private(mean, inputs) and is_private(variance, inputs)):
            continue
        kind = outline(mean)
        is_usual = kind == outline(variance) and kind.dtype in (torch.float32, torch.float64)
        if is_usual and moments.kwargs["layer"].sets == "batch" and are_constant(cells):
            batches[kind.device, kind.dtype, momentum].append(node)
    for (*_, momentum), nodes in batches.items():
        if len(nodes) > 1:
            moments, means, variances, _, cells = zip(*(node.args for node in nodes), strict=True)
            counts = [*map(math.prod, cells)]
            replace_all(nodes, operators.track, [*means, *variances], [*moments], counts, momentum)


def batch_counters(graph: fx.Graph, inputs: set[fx.Node]) -> None:
    batches: dict[Any, list[fx.Node]] = defaultdict(list)
    for node in graph.find_nodes(op="call_method", target="add_"):
        counter, *rest = node.args
        is_increment = rest == [1] and not (node.kwargs or node.users)
        if is_increment and is_private(counter, inputs) and outline(counter).dtype == torch.int64:
            batches[outline(counter).device].append(node)
    for nodes in batches.values():
        if len(nodes) > 1:
            replace_all(nodes, operators.count, [node.args[0] for node in nodes])


def batch_updates(graph: fx.Graph) -> None:
    inputs = unshared_inputs(graph)
    batch_statistics(graph, inputs)
    batch_counters(graph, inputs)
