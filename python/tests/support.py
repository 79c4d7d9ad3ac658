"""Random inputs, and comparisons with PyTorch."""

import copy
import os
import subprocess
import sys
import textwrap

import gradkern.torch as gkt
import numpy as np
import torch
from torch import nn


def normal(rng, *shape, device="cpu"):
    """A float64 tensor, whose axes lie in memory in a random order."""
    order = rng.permutation(len(shape))
    stored = torch.from_numpy(np.asarray(rng.standard_normal([shape[axis] for axis in order])))
    return stored.to(device).permute(np.argsort(order).tolist())


def definite(rng, *batch, n, device="cpu"):
    samples = normal(rng, *batch, n, 2 * n + 2, device=device)
    return samples @ samples.mT / n + 0.1 * torch.eye(n, device=device)


def integers(rng, low, high, count):
    """From `low` to `high` inclusive."""
    return rng.integers(low, high + 1, count).tolist()


def plain(tensor):
    """What `gradkern.*` is given: NumPy's view of the tensor, wherever NumPy has one."""
    if tensor is None:
        return None
    return tensor.detach().numpy() if tensor.is_cpu else tensor.detach()


def close(ours, peer, tolerance=1e-9):
    if isinstance(peer, tuple | list):
        for mine, theirs in zip(ours, peer, strict=True):
            close(mine, theirs, tolerance)
    elif peer is None:
        assert ours is None
    else:
        torch.testing.assert_close(torch.as_tensor(ours), peer, rtol=tolerance, atol=tolerance)


def with_gradients(function, inputs, dy=None):
    """The result, a gradient for it, and the gradient that follows for each input."""
    leaves = [x.detach().requires_grad_() for x in inputs]
    y = function(*leaves)
    several = isinstance(y, tuple)
    if dy is None:
        dy = [torch.randn_like(part) for part in y] if several else torch.randn_like(y)
    return y, dy, torch.autograd.grad(y, leaves, dy)


def same_with_autograd(ours, peer, inputs, tolerance=1e-9):
    y, dy, gradients = with_gradients(peer, inputs)
    close(with_gradients(ours, inputs, dy), (y, dy, gradients), tolerance)


def run_python(program, **environment):
    return subprocess.run(
        [sys.executable, "-c", textwrap.dedent(program)],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=120,
    )


def output_of(program, **environment):
    finished = run_python(program, **environment)
    assert finished.returncode == 0, finished.stderr
    return finished.stdout.strip()


def convert(model, algorithm="automatic"):
    """Most tests have tiny layers, which PyTorch would keep."""
    return gkt.convert(model, algorithm=algorithm, always=True)


def converted(model, algorithm="automatic"):
    return convert(copy.deepcopy(model), algorithm)


def every_layer():
    """A network for [N, 2, 8, 8] in float64. Its forward runs `EVERY_KERNEL`."""
    return nn.Sequential(
        nn.Conv2d(2, 4, 3, padding=1),
        nn.Tanh(),
        nn.MaxPool2d(2),
        nn.ConvTranspose2d(4, 3, 2, stride=2),
        nn.Softmax(-1),
        nn.LogSoftmax(1),
    ).double()


EVERY_KERNEL = ["conv", "max_pool", "conv_transpose", "softmax", "log_softmax"]


def images(count=2, device="cpu"):
    return torch.randn(count, 2, 8, 8, dtype=torch.float64, device=device)


def saved_by(function, x):
    """The tensors that autograd saves, in order."""
    saved = []

    def pack(tensor):
        saved.append(tensor.detach())
        return saved[-1]

    with torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor):
        function(x)
    return saved


def same_in_both_passes(ours, peer, x, tolerance=1e-9):
    x = x.detach().requires_grad_()
    y, expected = ours(x), peer(x)
    close(y, expected, tolerance)
    dy = torch.randn_like(y)
    close(
        torch.autograd.grad(y, [x, *ours.parameters()], dy),
        torch.autograd.grad(expected, [x, *peer.parameters()], dy),
        tolerance,
    )
