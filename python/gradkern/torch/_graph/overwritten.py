"""Finds the calls whose backward pass could read an input after the graph has overwritten it.

The compiler saves no value that it can cheaply compute again from the graph's inputs, even from one
that has changed by then. A copy would thus not protect a step, and such calls stay as they are.
"""

from typing import Any

import torch
from torch import Tensor, fx
from torch.nn import functional

from gradkern.torch._graph.choice import PLAIN, TRANSPOSED
from gradkern.torch._graph.nodes import example, is_plain_tensor, nodes_of


def tracked_statistics(node: fx.Node) -> list[fx.Node]:
    """Those that a norm updates. It raises no version for that, and its result ignores them."""
    if node.target not in (functional.batch_norm, functional.instance_norm):
        return []
    flag = "training" if node.target is functional.batch_norm else "use_input_stats"
    names = ("input", "running_mean", "running_var", "weight", "bias", flag)
    given = {"use_input_stats": True, **dict(zip(names, node.args, strict=False)), **node.kwargs}
    running = [given.get(name) for name in names[1:3]] if given.get(flag) else []
    return [each for each in running if is_plain_tensor(each)]


def was_written(x: Tensor, is_always_recording: bool) -> bool:
    """Other than by a write that autograd records, against which it guards by itself."""
    if x.is_inference() or (is_always_recording and x.grad_fn is not None):
        return False
    return bool(x._version > 0)  # which for a fake tensor starts at 0


def memory(node: fx.Node) -> Any:
    return example(node).untyped_storage()


def readers_of_overwritten_inputs(graph: fx.Graph) -> set[fx.Node]:
    tensors = [node for node in graph.nodes if is_plain_tensor(node)]
    if all(node.op == "placeholder" or example(node).grad_fn is None for node in tensors):
        return set()
    is_always_recording = not nodes_of(graph, torch._C._set_grad_enabled)
    written = {memory(node) for node in tensors if was_written(example(node), is_always_recording)}
    written |= {memory(each) for node in tensors for each in tracked_statistics(node)}
    derived = {node for node in tensors if node.op == "placeholder" and memory(node) in written}
    readers = set()
    for node in graph.nodes:
        if derived.intersection(node.all_input_nodes).difference(tracked_statistics(node)):
            readers.add(node)
            may_hold_tensors = isinstance(example(node), (Tensor, tuple, list))
            if may_hold_tensors and node.target not in (*PLAIN, *TRANSPOSED):  # which are saved
                derived.add(node)
    return readers
