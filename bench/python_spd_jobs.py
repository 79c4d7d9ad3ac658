"""The jobs on SPD matrices that `python_package.py` times, as gradkern and its peer run them."""

import copy
import itertools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gradkern
import gradkern.torch as gkt
import numpy as np
import torch
from python_rows import Job, Step, check_result
from torch import Tensor, nn
from torch.nn import functional


def checked(name: str, ours: Step, peer: Step, tolerance: float) -> Job:
    found, right = (torch.as_tensor(step()).float() for step in (ours, peer))
    check_result(name, found, right, tolerance)
    return {"ours": ours, "peer": peer}


def training_step(model: nn.Module, x: Tensor, labels: Tensor) -> Step:
    """Forward, backward and Adam. It returns the model's output."""
    adam = torch.optim.Adam(model.parameters(), lr=1e-4, fused=True)

    def step() -> Tensor:
        adam.zero_grad()
        y: Tensor = model(x)
        torch.autograd.backward(functional.cross_entropy(y, labels))
        adam.step()
        return y.detach()

    return step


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
    return checked("SPDNet", training_step(ours, x, labels), training_step(peer, x, labels), 1e-3)


def normalised_spdnet(batch: int, n: int, m: int, *, dispersion: bool, ours: str) -> Job:
    """BiMap from n to m, ReEig, batch norm, LogEig's upper triangle and a linear layer, in f64.

    `ours` is spd_learn's model "converted", or our layers with spd_learn's "one step" towards the
    mean, or with the "converged" mean and its gradient, which is more than spd_learn computes."""
    from spd_learn import modules

    # Trials differ in the power of their sources by a factor of about e, as in EEG.
    sources = torch.randn(batch, n, 4 * n) * torch.randn(batch, n, 1).mul(0.5).exp()
    x = gkt.covariance((torch.randn(n, n) @ sources).double())
    labels = torch.arange(batch) % 4
    norm = modules.SPDBatchNormMeanVar if dispersion else modules.SPDBatchNormMean
    linear = nn.Linear(m * (m + 1) // 2, 4)
    peer = nn.Sequential(
        modules.BiMap(n, m), modules.ReEig(1e-4), norm(m), modules.LogEig(), linear
    ).double()

    def own(mean_steps: int | None) -> nn.Module:
        bimap = gkt.BiMap(n, m).double()
        bimap.raw_weight.data.copy_(peer[0].weight[0].mT)
        batch_norm = gkt.SPDBatchNorm(m, dispersion=dispersion, mean_steps=mean_steps)
        layers = (bimap, gkt.ReEig(1e-4), batch_norm, gkt.LogEig(upper=True), copy.deepcopy(linear))
        return nn.Sequential(*layers).double()

    model = (
        gkt.convert(copy.deepcopy(peer))
        if ours == "converted"
        else own(1 if ours == "one step" else None)
    )
    steps = training_step(model, x, labels), training_step(peer, x, labels)
    return checked("SPDNet", *steps, 0.1 if ours == "converged" else 1e-5)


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

    def for_all(classify: Callable[..., Any]) -> Step:
        return lambda: np.concatenate([classify(*split) for split in splits])

    return checked("EEG classifier", for_all(ours), for_all(peer), 0)
