import functools
from unittest import mock

import gradkern
import pytest
import torch
from gradkern import _call, _extensions
from gradkern.torch import _gpu


def pytest_report_header():
    return f"{gradkern.build_info()}, PyTorch {torch.__version__}"


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        if not torch.cuda.is_available():
            pytest.skip("there is no GPU")
        if not gradkern.build_info().cuda:
            pytest.skip("gradkern was built without CUDA")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def kernels(monkeypatch):
    """The name and the parameters of each kernel of ours that has run. It holds no tensor."""
    calls, run = Calls(), _call.run

    def recorded(operation, outs, wanted, arguments):
        params = {name: x for name, x in arguments.items() if not hasattr(x, "__dlpack__")}
        results = run(operation, outs, wanted, arguments)
        calls.append((operation, params))
        return results

    monkeypatch.setattr(_call, "run", recorded)
    return calls


class Calls(list):
    def take(self):
        """The names, which are then forgotten."""
        names = [name for name, _ in self]
        self.clear()
        return names


@pytest.fixture
def probe(monkeypatch):
    """The probe of a GPU's extension that has nothing else, and has not been asked yet."""
    extension = mock.Mock(["probe"])
    monkeypatch.setattr(_extensions, "has_cuda", True)
    monkeypatch.setattr(_extensions, "cuda", lambda: extension)
    for name in ("obstacle", "is_served"):
        monkeypatch.setattr(_gpu, name, functools.cache(getattr(_gpu, name).__wrapped__))
    return extension.probe


@pytest.fixture
def allow_tf32():
    """A function that switches cuDNN on or off, and allows TF32 in "cudnn" or in "cublas"."""
    cudnn, cublas = torch.backends.cudnn, torch.backends.cuda.matmul
    before = cudnn.enabled, cudnn.allow_tf32, cublas.allow_tf32

    def allow(library, *, with_cudnn):
        cudnn.enabled = with_cudnn
        cudnn.allow_tf32, cublas.allow_tf32 = library == "cudnn", library == "cublas"

    yield allow
    cudnn.enabled, cudnn.allow_tf32, cublas.allow_tf32 = before
