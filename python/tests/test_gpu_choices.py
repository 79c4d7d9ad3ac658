"""What is decided about a GPU, with stand-ins for the card, the driver and nvcc."""

import shutil
import subprocess
from pathlib import Path
from unittest import mock

import pytest
import torch
from gradkern import _extensions
from gradkern.torch import _conv, _gpu, _reroute

FIND_NVCC = Path(__file__).resolve().parents[2] / "cmake/find_nvcc.cmake"


def on_card(index):
    x = mock.Mock(is_cpu=False, is_cuda=True, dtype=torch.float32)
    x.device = torch.device("cuda", index)
    x.dim.return_value = 3
    return x


def test_each_card_is_probed_once_and_a_bad_one_warns_once(probe, monkeypatch):
    monkeypatch.setattr(_reroute, "is_dense", lambda *_: True)
    probe.side_effect = ["", "no kernel image"].__getitem__
    with pytest.warns(UserWarning, match="PyTorch runs .* cuda:1: .*no kernel image") as warned:
        served = [not _reroute.obstacle([on_card(index)]) for index in (0, 1, 0, 1)]
    assert served == [True, False, True, False]
    assert (len(warned), probe.call_count) == (1, 2)


@pytest.mark.parametrize(
    ("owner", "name", "value", "reason"),
    [
        (_extensions, "has_cuda", False, "built without CUDA"),
        (_extensions, "cuda", mock.Mock(side_effect=ImportError("bad symbol")), "bad symbol"),
        (torch.version, "hip", "6.4", "ROCm"),
    ],
)
def test_a_card_is_left_to_pytorch_without_a_probe(owner, name, value, reason, probe, monkeypatch):
    monkeypatch.setattr(owner, name, value)
    with pytest.warns(UserWarning, match=reason):
        assert not _gpu.is_served(0)
    probe.assert_not_called()


def test_the_probe_does_not_break_a_compiled_graph(probe):
    def function(x):
        from gradkern.torch._compiling import is_served

        return x + 1 if is_served(0) else x - 1

    probe.return_value = ""
    assert torch.compile(function, fullgraph=True, backend="eager")(torch.zeros(())) == 1


@pytest.mark.parametrize(
    ("cudnn", "allowed_in", "override", "groups", "tf32"),
    [
        (True, "cudnn", None, 1, True),
        (True, "cudnn", "1", 2, True),
        (True, "cudnn", "0", 1, False),
        (True, "cudnn", None, 4, False),
        (True, "cublas", None, 1, False),
        (False, "cudnn", None, 1, False),
        (False, "cublas", None, 1, True),
        (False, "cublas", "0", 1, False),
    ],
)
def test_tf32_only_where_pytorch_may_use_it(
    cudnn, allowed_in, override, groups, tf32, allow_tf32, monkeypatch
):
    allow_tf32(allowed_in, with_cudnn=cudnn)
    monkeypatch.setattr(torch.backends.cudnn, "is_available", lambda: True)
    monkeypatch.delenv("NVIDIA_TF32_OVERRIDE", raising=False)
    if override:
        monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", override)
    assert _conv.uses_tf32(on_card(0), (128, 4 // groups, 3), groups) is tf32


@pytest.mark.skipif(not shutil.which("cmake"), reason="there is no cmake")
@pytest.mark.parametrize(
    ("cards", "architectures"),
    [("8.6 9.0 8.6", "86;90"), ("12.0", "90"), ("8.8 10.0 12.1", "87;90"), ("7.5", "")],
)
def test_the_build_asks_nvcc_only_for_what_it_knows(cards, architectures, tmp_path):
    programs = {
        "nvidia-smi": f"printf '%s\\n' {cards}",
        "nvcc": "[ $1 = --version ] && echo release 12.4 || printf 'compute_%s\\n' 75 80 86 90 87",
    }
    for name, body in programs.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    script = tmp_path / "script.cmake"
    script.write_text(
        "cmake_minimum_required(VERSION 3.21)\n"
        f'include("{FIND_NVCC}")\n'
        'message("${GRADKERN_CUDA} [${CMAKE_CUDA_ARCHITECTURES}]")\n'
    )
    finished = subprocess.run(
        [shutil.which("cmake"), f"-DCMAKE_CUDA_COMPILER={tmp_path / 'nvcc'}", "-P", script],
        env={"PATH": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert finished.stderr.strip() == f"ON [{architectures}]"
