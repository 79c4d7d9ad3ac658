"""The back end of `torch.compile`. It rewrites a captured graph, and hands the result to Inductor.

`lifting` replaces the calls that `calls` knows by `steps`, whose values are channels-last and never
change. So the passes that follow may merge and move steps without a thought for aliases or writes.
Autograd then traces the steps into `operators` and PyTorch's own.
"""

from collections.abc import Sequence
from typing import Any

import torch
import torch._inductor
from torch import fx

from gradkern._params import Algorithm
from gradkern.torch._conv import check_algorithm
from gradkern.torch._graph.calls import lift_calls
from gradkern.torch._graph.casts import batch_casts
from gradkern.torch._graph.choice import choose_convolutions
from gradkern.torch._graph.concatenation import split_concatenations
from gradkern.torch._graph.epilogues import fuse_epilogues
from gradkern.torch._graph.folding import fold_batch_norms
from gradkern.torch._graph.hazards import has_hazard
from gradkern.torch._graph.moments import fuse_moments
from gradkern.torch._graph.padding import merge_paddings
from gradkern.torch._graph.prologues import fuse_prologues
from gradkern.torch._graph.updates import batch_updates

PASSES = (
    merge_paddings,
    fold_batch_norms,
    batch_casts,
    batch_updates,
    split_concatenations,
    fuse_epilogues,
    fuse_prologues,
    fuse_moments,
)


# Before 2.13, Inductor prints the arguments of each operator that is new to it, and theirs in turn,
# for a log that is off. That takes twice as long for each of our convolutions that came before.
if torch.__version__ < "2.13":
    from torch._inductor.exc import OperatorIssue

    OperatorIssue.operator_str = staticmethod(lambda target, *_: f"  target: {target}")


def rewrite(module: fx.GraphModule, algorithm: Algorithm) -> None:
    """In place, and also the functions that the graph checkpoints."""
    graph = module.graph
    if has_hazard(graph):
        return
    for node in graph.nodes:
        if getattr(node.target, "__name__", None) == "tag_activation_checkpoint":
            rewrite(module.get_submodule(node.args[0].target), algorithm)
    lift_calls(graph, algorithm, choose_convolutions(graph))
    for each in PASSES:
        each(graph)
    graph.lint()
    module.recompile()


def compile_graph(
    module: fx.GraphModule,
    inputs: Sequence[Any],
    *,
    mode: str = "default",
    options: dict[str, Any] | None = None,
    **_: Any,
) -> Any:
    """`mode` and `options` are Inductor's, but for the option "algorithm", which is `convert`'s."""
    settings = {name.replace("-", "_"): value for name, value in (options or {}).items()}
    algorithm = settings.pop("algorithm", "automatic")
    check_algorithm("torch.compile", algorithm)
    rewrite(module, algorithm)
    return torch._inductor.compile(
        module, list(inputs), torch._inductor.list_mode_options(mode) | settings
    )
