"""Makes `torch.compile(model, backend="gradkern")` known to PyTorch."""

import importlib.metadata
from typing import Any

NAME = "gradkern"


def backend(*arguments: Any, **keywords: Any) -> Any:
    from gradkern.torch._graph import compile_graph

    return compile_graph(*arguments, **keywords)


def register() -> None:
    """An installed package has an entry point for this, which spares an import of the compiler."""
    if not importlib.metadata.entry_points(group="torch_dynamo_backends", name=NAME):
        import torch._dynamo

        torch._dynamo.register_backend(backend, NAME)
