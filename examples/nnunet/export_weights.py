"""Saves the weights of a PlainConvUNet as the folder of .npy files that the nnunet example reads.

Each file has its tensor's name in the state_dict.
"""

import argparse
import math
import pickle
import re
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor


def load(path: Path) -> dict[str, Tensor]:
    """From a state_dict, or from a checkpoint of nnU-Net's trainer. No code in the file is run."""
    # The trainer's log holds NumPy's scalars, whose constructor has moved between releases.
    scalar = np.float64().__reduce__()[0]
    allowed = [(scalar, f"numpy.{core}.multiarray.scalar") for core in ("core", "_core")]
    dtypes = [type(np.dtype(code)) for code in "?bhilqBHILQefd"]
    with torch.serialization.safe_globals([*allowed, np.dtype, *dtypes]):
        saved = torch.load(path, map_location="cpu", weights_only=True)
    state = saved.get("network_weights", saved) if isinstance(saved, dict) else {}
    # DistributedDataParallel and torch.compile each add a prefix.
    state = {re.sub(r"^(module\.|_orig_mod\.)+", "", str(name)): x for name, x in state.items()}
    if "encoder.stages.0.0.convs.0.conv.weight" not in state:
        raise ValueError(f"{path} holds no state_dict of a PlainConvUNet")

    # Leave out the second names of shared modules, and the heads that only training reads.
    last = sum(bool(re.fullmatch(r"decoder\.transpconvs\.\d+\.weight", name)) for name in state) - 1
    unused = re.compile(rf"\.all_modules\.|^decoder\.encoder\.|^decoder\.seg_layers\.(?!{last}\.)")
    return {name: x for name, x in state.items() if not unused.search(name)}


def draw(widths: Sequence[int], classes: int, seed: int) -> dict[str, Tensor]:
    """Untrained weights, with 3x3x3 kernels and strides of 2."""
    generator = torch.Generator().manual_seed(seed)
    state = {}

    def add(name: str, shape: Sequence[int], outputs: int, mean: float = 0) -> None:
        deviation = math.sqrt(2 / math.prod(shape[1:])) if len(shape) > 1 else 0.1
        state[f"{name}.weight"] = mean + deviation * torch.randn(*shape, generator=generator)
        state[f"{name}.bias"] = 0.1 * torch.randn(outputs, generator=generator)

    def add_stage(name: str, inputs: int, width: int) -> None:
        for block, channels in enumerate((inputs, width)):
            add(f"{name}.convs.{block}.conv", (width, channels, 3, 3, 3), width)
            add(f"{name}.convs.{block}.norm", (width,), width, mean=1)

    below = 1
    for stage, width in enumerate(widths):
        add_stage(f"encoder.stages.{stage}.0", below, width)
        below = width
    for stage, width in enumerate(reversed(widths[:-1])):
        add(f"decoder.transpconvs.{stage}", (below, width, 2, 2, 2), width)
        add_stage(f"decoder.stages.{stage}", 2 * width, width)
        below = width
    add(f"decoder.seg_layers.{len(widths) - 2}", (classes, below, 1, 1, 1), classes)
    return state


def save(state: dict[str, Tensor], folder: Path) -> None:
    if folder.is_dir() and any(folder.iterdir()):
        raise ValueError(f"{folder} is not empty, and two networks' files must not mix")
    for name, x in state.items():
        if not re.fullmatch(r"(en|de)coder(\.\w+)+", name) or not isinstance(x, Tensor):
            raise ValueError(f"{name!r} is no tensor of a PlainConvUNet")
    folder.mkdir(parents=True, exist_ok=True)
    for name, x in state.items():
        np.save(folder / f"{name}.npy", x.detach().float().numpy())


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where to write: new, or empty")
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--checkpoint", type=Path, help="nnU-Net's .pth, or a saved state_dict")
    source.add_argument("--random", type=int, metavar="SEED", help="untrained weights, to try it")
    random = parser.add_argument_group("with --random")
    random.add_argument("--widths", type=int, nargs="+", default=[32, 64, 128, 256, 320])
    random.add_argument("--classes", type=int, default=14)
    given = parser.parse_args(arguments)
    if len(given.widths) < 2 or min(*given.widths, given.classes) < 1:
        parser.error("there must be two widths or more, and they and the classes must be positive")
    try:
        if given.checkpoint:
            state = load(given.checkpoint)
        else:
            state = draw(given.widths, given.classes, given.random)
        save(state, given.folder)
    except (OSError, ValueError) as error:
        sys.exit(f"error: {error}")
    except (EOFError, LookupError, RuntimeError, pickle.UnpicklingError) as error:
        sys.exit(f"error: PyTorch cannot load {given.checkpoint} as weights alone: {error}")
    print(f"Wrote {len(state)} tensors to {given.folder}")


if __name__ == "__main__":
    main()
