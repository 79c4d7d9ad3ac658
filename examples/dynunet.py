"""Trains MONAI's DynUNet to find the brain in a head MRI, without gradkern and then with it.

Both runs start from the same weights, and see the same patches of one half of the head. The other
half is held out and scored.
"""

import argparse
import time
from pathlib import Path

import gradkern.torch
import numpy as np
import torch
from monai.inferers.utils import sliding_window_inference
from monai.losses.dice import DiceCELoss
from monai.networks.nets.dynunet import DynUNet
from torch import Tensor, nn

DATA = Path(__file__).resolve().parent / "data"
ON_GPU = torch.cuda.is_available()
DEVICE = "cuda" if ON_GPU else "cpu"
PATCH = (40, 104, 88)  # most of a half
BATCH, WIDTH = (8, 32) if ON_GPU else (1, 16)  # so that two cores finish in about a minute


def load_halves() -> tuple[Tensor, Tensor]:
    """Each is [2, D, H, W]: the standardised scan, and then its mask."""
    scan, mask = (np.load(DATA / f"{name}.npy") for name in ("head_mri", "brain_mask"))
    both = np.stack([(scan - scan.mean()) / scan.std(), mask > 0])
    head = torch.tensor(both, dtype=torch.float32, device=DEVICE)
    middle = head.shape[1] // 2
    return head[:, :middle], head[:, middle + 1 :]


def random_patch(half: Tensor, rng: np.random.Generator) -> Tensor:
    """It may be mirrored, since the held-out half is the other side of the head."""
    for axis, side in enumerate(PATCH, 1):
        half = half.narrow(axis, int(rng.integers(half.shape[axis] - side + 1)), side)
    return half.flip(1) if rng.random() < 0.5 else half


def now() -> float:
    if ON_GPU:
        torch.cuda.synchronize()
    return time.perf_counter()


def train(model: nn.Module, half: Tensor, steps: int, seed: int) -> float:
    """Returns the seconds that `steps` steps took, after one in which each side sets itself up."""
    rng = np.random.default_rng(seed)
    criterion = DiceCELoss(sigmoid=True, batch=True)
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-2, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps + 1)

    def step() -> None:
        scan, mask = torch.stack([random_patch(half, rng) for _ in range(BATCH)]).split(1, dim=1)
        with torch.autocast(DEVICE, torch.bfloat16, enabled=ON_GPU):
            logits = model(scan.contiguous())
        optimizer.zero_grad()
        criterion(logits.float(), mask).backward()
        optimizer.step()
        schedule.step()

    step()
    start = now()
    for _ in range(steps):
        step()
    return now() - start


def dice(model: nn.Module, half: Tensor) -> float:
    scan, mask = half[None].split(1, dim=1)
    with torch.no_grad(), torch.autocast(DEVICE, torch.bfloat16, enabled=ON_GPU):
        found = sliding_window_inference(scan, PATCH, BATCH, model.eval(), mode="gaussian") > 0
    return float(2 * (found * mask).sum() / (found.sum() + mask.sum()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=50)
    parser.add_argument("--width", type=int, default=WIDTH, help="the first stage's channels")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()

    torch.backends.cudnn.benchmark = True
    training_half, held_out_half = load_halves()
    machine = torch.cuda.get_device_name() if ON_GPU else f"CPU, {torch.get_num_threads()} threads"
    print(f"{machine}: width {options.width}, {options.steps} steps, batch {BATCH} of {PATCH}")

    for name in ("PyTorch", "gradkern"):
        torch.manual_seed(options.seed)
        widths = [options.width << stage for stage in range(4)]
        model = DynUNet(3, 1, 1, [3, 3, 3, 3], [1, 2, 2, 2], [2, 2, 2], widths).to(DEVICE)
        if name == "gradkern":  # These are the only changes.
            model = gradkern.torch.convert(model).to(memory_format=torch.channels_last_3d)
        seconds = train(model, training_half, options.steps, options.seed)
        print(f"{name:8} {seconds:6.1f} s, held-out Dice {dice(model, held_out_half):.3f}")


if __name__ == "__main__":
    main()
