"""The jobs that `python_package.py` times, each as gradkern runs it and as its peer does."""

import copy
import dataclasses
import itertools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gradkern
import gradkern.torch as gkt
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from unet_torch import LAYOUTS, PATCH, UNet

Step = Callable[[], Any]
#: A GPU needs a larger batch to be busy.
GPU_BATCH_FACTOR = 8


@dataclasses.dataclass
class Job:
    """Each side may have several variants, of which the fastest counts. Their first results must
    agree to a relative L2 error of `tolerance`."""

    ours: dict[str, Step]
    peer: dict[str, Step]
    tolerance: float


def training_step(model: nn.Module, x: Tensor, loss_of: Callable[[Tensor], Tensor]) -> Step:
    """Forward, backward and Adam. It returns the model's output."""
    adam = torch.optim.Adam(model.parameters(), lr=1e-4, fused=True, capturable=x.is_cuda)

    def step() -> Tensor:
        adam.zero_grad()
        x.grad = None
        y: Tensor = model(x)
        torch.autograd.backward(loss_of(y))
        adam.step()
        return y.detach()

    return step


def captured(step: Step) -> Step:
    """The step as a CUDA graph, which takes Python's time out of it."""
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda.synchronize()
        for _ in range(3):
            step()
        torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = step()

    def replay(_owner_of_the_tensors: Step = step) -> Any:
        graph.replay()
        return result

    return replay


def in_graphs(job: Job) -> Job:
    ours, peer = ({k: captured(step) for k, step in side.items()} for side in (job.ours, job.peer))
    return Job(ours, peer, job.tolerance)


def converted(model: nn.Module, x: Tensor, loss_of: Callable[[Tensor], Tensor]) -> Job:
    def variants(prepare: Callable[[nn.Module], Any]) -> dict[str, Step]:
        return {
            name: training_step(
                prepare(copy.deepcopy(model)).to(x.device, memory_format=layout),
                x.detach().contiguous(memory_format=layout).requires_grad_(x.requires_grad),
                loss_of,
            )
            for name, layout in LAYOUTS.items()
        }

    # By default PyTorch convolves in TF32 on a GPU, and so gradkern does.
    return Job(variants(gkt.convert), variants(lambda same: same), 1e-2 if x.is_cuda else 1e-4)


def volumes(device: str, batch: int, *shape: int) -> Tensor:
    return torch.randn(batch * (1 if device == "cpu" else GPU_BATCH_FACTOR), *shape, device=device)


def unet(device: str) -> Job:
    x = volumes(device, 2, 1, PATCH, PATCH, PATCH)
    labels = (x[:, 0] > 0).long()
    return converted(UNet(), x, lambda y: functional.cross_entropy(y, labels))


class Residual(nn.Sequential):
    def forward(self, input: Tensor) -> Any:
        return input + super().forward(input)


def inner_block(block: nn.Module, x: Tensor) -> Job:
    """Inside a network, a block also finds the gradient of its input."""
    return converted(block, x.requires_grad_(), lambda y: y.square().mean())


def mednext(device: str, kernel: int, channels: int, size: int) -> Job:
    block = Residual(
        nn.Conv3d(channels, channels, kernel, padding="same", groups=channels),
        nn.GroupNorm(channels, channels),
        nn.Conv3d(channels, 2 * channels, 1),
        nn.GELU(),
        nn.Conv3d(2 * channels, channels, 1),
    )
    return inner_block(block, volumes(device, 1, channels, size, size, size))


def x3d(device: str, channels: int, size: int) -> Job:
    """A block without squeeze-and-excitation, on clips of 16 frames."""
    inner = channels * 9 // 4
    block = Residual(
        nn.Conv3d(channels, inner, 1, bias=False),
        nn.BatchNorm3d(inner),
        nn.ReLU(inplace=True),
        nn.Conv3d(inner, inner, 3, padding=1, groups=inner, bias=False),
        nn.BatchNorm3d(inner),
        nn.SiLU(),
        nn.Conv3d(inner, channels, 1, bias=False),
        nn.BatchNorm3d(channels),
    )
    return inner_block(block, volumes(device, 2, channels, 16, size, size))


def spdnet(batch: int, sizes: list[int], samples: int, signals: bool = False) -> Job:
    """BiMap and ReEig from each of `sizes` to the next, then LogEig and a linear layer. The input
    is `signals`, or else their covariances. Too few `samples` make those singular."""
    from spd_learn import modules

    x = torch.randn(batch, sizes[0], samples)
    labels = torch.arange(batch) % 4
    ours, peer = nn.Sequential(), nn.Sequential()
    if signals:
        ours.append(gkt.Covariance())
        peer.append(modules.CovLayer())
    else:
        x = gkt.covariance(x)
    for n, m in itertools.pairwise(sizes):
        mine, theirs = gkt.BiMap(n, m), modules.BiMap(n, m)
        mine.raw_weight.data.copy_(theirs.weight[0].mT)
        ours.extend([mine, gkt.ReEig(1e-4)])
        peer.extend([theirs, modules.ReEig(1e-4)])
    linear = nn.Linear(sizes[-1] ** 2, 4)
    ours.extend([gkt.LogEig(1e-4), nn.Flatten(), copy.deepcopy(linear)])
    peer.extend([modules.LogEig(upper=False), linear])

    def step(model: nn.Module) -> dict[str, Step]:
        return {"": training_step(model, x, lambda y: functional.cross_entropy(y, labels))}

    return Job(step(ours), step(peer), 1e-3)


def eeg(folder: Path) -> Job:
    """Minimum distance to the mean, fitted on each subject's first recording and run on the second.
    The predictions must be equal."""
    from pyriemann.classification import MDM

    covs, labels, subject, recording = (
        np.load(folder / f"ssvep_{name}.npy") for name in ("covs", "labels", "subject", "recording")
    )
    masks = [(subject == s, recording == 0) for s in np.unique(subject)]
    splits = [(covs[own & old], labels[own & old], covs[own & ~old]) for own, old in masks]

    def ours(train: Any, known: Any, test: Any) -> Any:
        classes = np.unique(known)
        means = np.stack([gradkern.karcher_mean(train[known == label]) for label in classes])
        return classes[gradkern.spd_pairwise_distance(test, means).argmin(1)]

    def peer(train: Any, known: Any, test: Any) -> Any:
        return MDM().fit(train, known).predict(test)

    def for_all(classify: Callable[..., Any]) -> dict[str, Step]:
        return {"": lambda: np.concatenate([classify(*split) for split in splits])}

    return Job(for_all(ours), for_all(peer), 0)
