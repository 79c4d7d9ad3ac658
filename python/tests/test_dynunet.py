"""examples/dynunet.py, on a network and patches that are small enough to train in seconds."""

import importlib
import re
from pathlib import Path

import pytest


def test_dynunet_learns_the_same_with_and_without_gradkern(monkeypatch, capsys, kernels):
    pytest.importorskip("monai")
    monkeypatch.syspath_prepend(Path(__file__).resolve().parents[2] / "examples")
    example = importlib.import_module("dynunet")
    monkeypatch.setattr(example, "PATCH", (32, 32, 32))
    monkeypatch.setattr("sys.argv", ["dynunet.py", "--width", "4", "--steps", "30"])
    monkeypatch.setattr("torch.backends.cudnn.benchmark", False)  # to undo the example's setting
    example.main()
    scores = dict(re.findall(r"(\w+) +[\d.]+ s, held-out Dice ([\d.]+)", capsys.readouterr().out))
    assert float(scores["PyTorch"]) > 0.5  # marking every voxel would give 0.39
    assert float(scores["gradkern"]) == pytest.approx(float(scores["PyTorch"]), abs=0.05)
    assert any("conv" in name for name in kernels.take())
