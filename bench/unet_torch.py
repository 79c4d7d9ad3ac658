"""The network and training step of examples/unet in PyTorch, to compare times and Dice scores."""

import argparse
import time
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

DATA = Path(__file__).resolve().parent.parent / "examples" / "data"
LAYOUTS = {"first": torch.contiguous_format, "last": torch.channels_last_3d}
PATCH = 32
RATE = 3e-3


def conv_relu(c_in: int, c_out: int, groups: int = 1) -> nn.Sequential:
    return nn.Sequential(nn.Conv3d(c_in, c_out, 3, padding=1, groups=groups), nn.ReLU(inplace=True))


class UNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.Sequential(conv_relu(1, 16), conv_relu(16, 16))
        self.lower = nn.Sequential(
            nn.MaxPool3d(2, ceil_mode=True),
            conv_relu(16, 32),
            conv_relu(32, 32, groups=32),
            conv_relu(32, 32),
            nn.ConvTranspose3d(32, 16, 2, stride=2),
        )
        self.decoder = nn.Sequential(conv_relu(16, 16), nn.Conv3d(16, 2, 1))

    def forward(self, x: Tensor) -> Tensor:
        depth, height, width = x.shape[2:]
        skip = self.encoder(x)
        logits: Tensor = self.decoder(skip + self.lower(skip)[..., :depth, :height, :width])
        return logits


def draw_patches(image: Tensor, mask: Tensor, random: np.random.Generator) -> tuple[Tensor, Tensor]:
    """Two random patches and their labels, the second mirrored along axis 0."""

    def draw_box() -> tuple[slice, ...]:
        starts = (int(random.integers(size - PATCH + 1)) for size in image.shape)
        return tuple(slice(start, start + PATCH) for start in starts)

    plain, mirrored = draw_box(), draw_box()
    images = torch.stack([image[plain], image[mirrored].flip(0)])
    return images[:, None], torch.stack([mask[plain], mask[mirrored].flip(0)])


def train(net: UNet, image: Tensor, mask: Tensor, steps: int, seed: int) -> float:
    """Returns the mean seconds of a step. The first, in which PyTorch sets up, is left out."""
    random = np.random.default_rng(seed)
    adam = torch.optim.Adam(net.parameters(), lr=RATE, fused=True)
    seconds = []
    for step in range(steps):
        start = time.perf_counter()
        adam.param_groups[0]["lr"] = RATE * min(1, 2 * (steps - step) / steps)
        images, labels = draw_patches(image, mask, random)
        adam.zero_grad()
        torch.autograd.backward(functional.cross_entropy(net(images), labels))
        adam.step()
        seconds.append(time.perf_counter() - start)
    return float(np.mean(seconds[1:] or seconds))


def dice(found: Tensor, truth: Tensor) -> float:
    return float(2 * (found * truth).sum() / (found.sum() + truth.sum()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-t", "--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--layout", choices=LAYOUTS, default="last", help="where the channels lie")
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    if args.steps < 1 or args.threads < 1:
        parser.error("--steps and --threads must be 1 or more")
    torch.set_num_threads(args.threads)
    torch.manual_seed(args.seed)

    image = torch.from_numpy(np.load(DATA / "head_mri.npy")).float()
    image = (image - image.mean()) / image.std()
    mask = torch.from_numpy(np.load(DATA / "brain_mask.npy") > 0).long()
    middle = len(image) // 2

    net = UNet()
    # Convolutions follow the layout of their weights.
    for weights in net.parameters():
        if weights.dim() == 5:
            weights.data = weights.data.to(memory_format=LAYOUTS[args.layout])
    seconds = train(net, image[:middle], mask[:middle], args.steps, args.seed)
    with torch.no_grad():
        found = net(image[None, None])[0].argmax(0)
    print(
        f"PyTorch {torch.__version__}, channels {args.layout}, threads {args.threads}: "
        f"held-out Dice {dice(found[middle + 1 :], mask[middle + 1 :]):.4f}, "
        f"{1e3 * seconds:.1f} ms a step"
    )


if __name__ == "__main__":
    main()
