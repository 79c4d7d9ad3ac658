"""Chooses the convolutions that we take, by the rule that converted layers follow."""

import math
from typing import Any, NamedTuple

import torch
from torch import fx
from torch.nn import functional

from gradkern.torch import _conv_rule, _gpu
from gradkern.torch._graph import rules
from gradkern.torch._graph.nodes import (
    Outline,
    are_constant,
    example,
    is_plain_tensor,
    is_static,
    outline,
)

PLAIN = (functional.conv1d, functional.conv2d, functional.conv3d, torch.ops.gradkern.conv.default)
TRANSPOSED = (
    *(functional.conv_transpose1d, functional.conv_transpose2d, functional.conv_transpose3d),
    torch.ops.gradkern.conv_transpose.default,
)
#: On a GPU, a layer that we win repays what our calls cost the host in this many.
LAYERS_PER_WIN = 8
#: From so many channels and products, cuDNN's lead outweighs the steps that we would fuse.
WIDE = 256
MOST_PRODUCTS_OF_A_WIDE_TIE = 1 << 34
LEAST_ELEMENTS_OF_A_TIE = 1 << 18
LONGEST_KERNEL_OF_A_TIE = 5


class Candidate(NamedTuple):
    x: Outline
    w: Outline
    y: Outline
    groups: int
    is_transposed: bool
    is_won: bool


def as_it_will_run(node: fx.Node, dtype: torch.dtype) -> Any:
    """A fake tensor of the present sizes, channels-last."""
    first, channels, *cells = outline(node).shape
    return example(node).new_empty((first, *cells, channels), dtype=dtype).movedim(-1, 1)


def candidate(node: fx.Node) -> Candidate | None:
    """`None` if our kernels cannot take the layer."""
    extra = ["extra"] if node.target is torch.ops.gradkern.conv_transpose.default else []
    names = ("input", "weight", "bias", *extra, "stride")
    given = {"bias": None, "stride": 1, **dict(zip(names, node.args, strict=False)), **node.kwargs}
    tensors: tuple[Any, ...] = (given.get("input"), given.get("weight"), node)
    if not all(is_plain_tensor(each) and rules.can_run(outline(each)) for each in tensors):
        return None
    x, w, y = map(outline, tensors)
    if len(x.shape) != len(w.shape) or not (
        is_static(tensors[1]) and are_constant(given["stride"])
    ):
        return None
    is_transposed = node.target in TRANSPOSED
    groups = (y if is_transposed else x).shape[1] // w.shape[1]
    fake_x, fake_w = (as_it_will_run(each, y.dtype) for each in tensors[:2])
    rest = (example(given["bias"]), given["stride"], groups, is_transposed)
    return Candidate(
        x, w, y, groups, is_transposed, _conv_rule.judge(fake_x, fake_w, *rest).is_ours
    )


def ties(layer: Candidate) -> bool:
    """Whether our kernel is so near PyTorch's that it gains by the steps that it fuses."""
    x, w, y = layer[:3]
    if x.device.type == "cpu" or y.dtype == torch.float64 or not _gpu.is_hopper(x.device.index):
        return False
    if layer.groups > 1:
        return layer.groups == x.shape[1] and max(w.shape[2:]) <= _conv_rule.LONGEST_GROUPED_KERNEL
    if max(w.shape[2:]) > LONGEST_KERNEL_OF_A_TIE or x.elements < LEAST_ELEMENTS_OF_A_TIE:
        return False
    products = (x if layer.is_transposed else y).elements * math.prod(w.shape[1:])
    return min(w.shape[:2]) < WIDE or products < MOST_PRODUCTS_OF_A_WIDE_TIE


def choose_convolutions(graph: fx.Graph) -> set[fx.Node] | None:
    """`None` if all layers are better left to Inductor."""
    nodes = [node for node in graph.nodes if node.target in (*PLAIN, *TRANSPOSED)]
    layers = {node: layer for node in nodes if (layer := candidate(node))}
    wins = sum(layer.is_won for layer in layers.values())
    is_on_gpu = any(layer.x.device.type == "cuda" for layer in layers.values())
    if is_on_gpu and wins * LAYERS_PER_WIN < len(nodes):
        return None
    return {node for node, layer in layers.items() if layer.is_won or ties(layer)}
