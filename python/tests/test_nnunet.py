"""examples/nnunet and its exporter, against the same network and windows in PyTorch.

`./dev test` builds the program, and `./dev cuda check` the one for a GPU. A test whose program is
not there is skipped, unless GRADKERN_NNUNET names it.
"""

import itertools
import math
import os
import runpy
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn import functional

ROOT = Path(__file__).resolve().parents[2]
HEAD = ROOT / "examples/data/head_mri.npy"
EXPORTER = runpy.run_path(str(ROOT / "examples/nnunet/export_weights.py"))
STEM = "encoder.stages.0.0.convs.0"


def forward(state, x):
    """PlainConvUNet, in the dtype of x."""

    def terms(name):
        return state[f"{name}.weight"].to(x.dtype), state[f"{name}.bias"].to(x.dtype)

    def stage(name, x, stride=1):
        for block, step in enumerate((stride, 1)):
            w, bias = terms(f"{name}.convs.{block}.conv")
            x = functional.conv3d(x, w, bias, step, [side // 2 for side in w.shape[2:]])
            x = functional.instance_norm(x, None, None, *terms(f"{name}.convs.{block}.norm"))
            x = functional.leaky_relu(x)
        return x

    count = sum(name.startswith("decoder.transpconvs") for name in state) // 2
    ups = [terms(f"decoder.transpconvs.{i}") for i in range(count)]
    skips = []
    for i, stride in enumerate([1, *(w.shape[2:] for w, _ in reversed(ups))]):
        skips.append(x := stage(f"encoder.stages.{i}.0", x, stride))
    for i, (w, bias) in enumerate(ups):
        x = functional.conv_transpose3d(x, w, bias, w.shape[2:])
        x = stage(f"decoder.stages.{i}", torch.cat([x, skips[-2 - i]], 1))
    return functional.conv3d(x, *terms(f"decoder.seg_layers.{count - 1}"))


def by_windows(network, scan, window):
    """nnU-Net's inference on a z-scored scan, with no mirroring."""
    padding, starts, bells = [], [], []
    for size, side in zip(scan.shape, window, strict=True):
        lack, slack = max(side - size, 0), max(size - side, 0)
        padding.append((lack // 2, lack - lack // 2))
        starts.append(np.linspace(0, slack, math.ceil(slack / (side / 2)) + 1).round().astype(int))
        bells.append(np.exp(-0.5 * ((np.arange(side) - side // 2) / (side / 8)) ** 2))
    padded = np.pad((scan - scan.mean()) / scan.std(), padding)
    gaussian = np.einsum("d,h,w->dhw", *bells)
    total, weight = None, np.zeros(padded.shape)
    for corner in itertools.product(*starts):
        box = tuple(slice(at, at + side) for at, side in zip(corner, window, strict=True))
        logits = network(torch.from_numpy(padded[box])[None, None])[0].numpy()
        total = np.zeros((len(logits), *padded.shape)) if total is None else total
        total[:, *box] += logits * gaussian
        weight[box] += gaussian
    kept = (slice(at, at + size) for (at, _), size in zip(padding, scan.shape, strict=True))
    return (total / weight)[:, *kept]


@pytest.fixture
def nnunet(tmp_path):
    """A function that runs the program in `tmp_path`, on the folder of weights there."""

    def run(*arguments):
        build = "cuda" if "--gpu" in arguments else "native"
        named = os.environ.get("GRADKERN_NNUNET")
        program = Path(named).resolve() if named else ROOT / f"build/{build}/examples/nnunet/nnunet"
        if not named and not program.exists():
            pytest.skip(f"{program.relative_to(ROOT)} has not been built")
        command = [program, "--weights", "weights", *map(str, arguments)]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)

    return run


def five_stages():
    return EXPORTER["draw"]([4, 6, 8, 16, 20], 5, seed=1)


def thick_slices():
    """As nnU-Net plans for them: the first stage neither reads nor strides across slices."""
    state = EXPORTER["draw"]([3, 8, 17], 2, seed=2)
    for name in (f"{STEM}.conv.weight", "decoder.transpconvs.1.weight"):
        state[name] = state[name][:, :, :1]
    return state


@pytest.mark.parametrize(
    ("flags", "tolerance"),
    [
        pytest.param([], 2e-5, id="cpu"),
        pytest.param(["--gpu"], 2e-5, id="gpu", marks=pytest.mark.gpu),
        pytest.param(["--gpu", "--bf16"], 0.05, id="gpu-bf16", marks=pytest.mark.gpu),
    ],
)
@pytest.mark.parametrize(
    ("weights", "crop", "window"),
    [
        # An odd padding; three windows, of which the second starts at 8.5; and an exact fit.
        (five_stages, (27, 49, 32), (32, 32, 32)),
        (thick_slices, (9, 30, 21), (6, 16, 12)),
    ],
)
def test_logits_are_those_of_pytorch(nnunet, tmp_path, weights, crop, window, flags, tolerance):
    state = weights()
    EXPORTER["save"](state, tmp_path / "weights")
    scan = np.load(HEAD)[tuple(slice(20, 20 + size) for size in crop)]
    np.save(tmp_path / "scan.npy", scan)
    result = nnunet("--scan", "scan.npy", "--logits", "logits.npy", "--window", *window, *flags)
    assert result.returncode == 0, result.stderr

    expected = by_windows(lambda x: forward(state, x), scan, window)
    logits = np.load(tmp_path / "logits.npy")
    assert logits.shape == expected.shape
    assert np.abs(logits - expected).max() < tolerance * np.abs(expected).max()
    np.testing.assert_array_equal(np.load(tmp_path / "labels.npy"), logits.argmax(0))


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("changes", "arguments", "phrase"),
    [
        ({f"{STEM}.norm.bias": None}, [], "norm.bias.npy: No such file"),
        ({f"{STEM}.norm.bias": torch.ones(2)}, [], "is [2], but must be [3]"),
        ({f"{STEM}.norm.bias": torch.full([3], math.nan)}, [], "holds NaN"),
        ({f"{STEM}.conv.weight": torch.ones(3, 4, 3, 3, 3)}, [], "must be [any, 1, any, any, any]"),
        ({f"{STEM}.conv.weight": torch.ones(3, 1, 3, 2, 3)}, [], "must be odd"),
        ({f"{STEM}.norm.running_mean": torch.ones(3)}, [], "running_mean.npy has no place"),
        ({}, ["--window", 6], "multiples of [2, 4, 4]"),
        ({}, ["--window", 2, 4, 4], "larger than [2, 4, 4]"),
        ({}, ["--window", 8, 8], "one side, or depth, height and width"),
        ({}, ["--labels", "./scan.npy"], "it is the input"),
        ({}, ["--logits", f"weights/{STEM}.conv.bias.npy"], "it is the input"),
        ({}, ["--logits", "./labels.npy"], "the labels go there"),
        ({}, ["--logits", "absent/logits.npy"], "there is no folder"),
        ({}, ["--labels", ""], "its name is empty"),
    ],
)
def test_bad_input_is_named_and_nothing_is_written(nnunet, tmp_path, changes, arguments, phrase):
    state = {name: x for name, x in (thick_slices() | changes).items() if x is not None}
    EXPORTER["save"](state, tmp_path / "weights")
    np.save(tmp_path / "scan.npy", np.arange(8).reshape(2, 2, 2))
    before = files_in(tmp_path)
    result = nnunet("--scan", "scan.npy", *arguments)
    assert result.returncode > 0
    assert phrase in result.stderr
    assert files_in(tmp_path) == before


@pytest.mark.parametrize("from_trainer", [False, True])
def test_a_checkpoint_exports_each_tensor_that_inference_reads(tmp_path, from_trainer):
    state = five_stages()
    saved = state | {
        f"{STEM}.all_modules.0.weight": state[f"{STEM}.conv.weight"],
        f"decoder.{STEM}.conv.weight": state[f"{STEM}.conv.weight"],
        "decoder.seg_layers.0.bias": torch.ones(5),
    }
    if from_trainer:
        saved = {
            "network_weights": {f"module._orig_mod.{name}": x for name, x in saved.items()},
            "logging": {"train_losses": [np.float32(0.5)], "mean_fg_dice": [np.float64(0.9)]},
            "init_args": {"device": torch.device("cuda")},
        }
    torch.save(saved, tmp_path / "saved.pth")
    EXPORTER["main"]([str(tmp_path / "weights"), "--checkpoint", str(tmp_path / "saved.pth")])
    exported = {file.stem: torch.from_numpy(np.load(file)) for file in tmp_path.glob("weights/*")}
    torch.testing.assert_close(exported, state, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("saved", "phrase"),
    [
        (lambda: torch.nn.Linear(1, 1), "cannot load"),
        (lambda: torch.nn.Linear(1, 1).state_dict(), "holds no state_dict of a PlainConvUNet"),
        (lambda: five_stages() | {"head/bias": torch.ones(1)}, "is no tensor of a PlainConvUNet"),
    ],
)
def test_the_exporter_refuses_other_files(tmp_path, saved, phrase):
    torch.save(saved(), tmp_path / "saved.pth")
    with pytest.raises(SystemExit, match=phrase):
        EXPORTER["main"]([str(tmp_path / "weights"), "--checkpoint", str(tmp_path / "saved.pth")])
    assert not (tmp_path / "weights").exists()


def test_the_exporter_does_not_mix_two_networks(tmp_path):
    EXPORTER["main"]([str(tmp_path), "--random", "0", "--widths", "2", "3", "4"])
    before = files_in(tmp_path)
    with pytest.raises(SystemExit, match="is not empty"):
        EXPORTER["main"]([str(tmp_path), "--random", "1", "--widths", "2", "3"])
    assert files_in(tmp_path) == before
