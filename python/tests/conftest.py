import functools
from unittest import mock

import gradkern
import pytest
import torch
from gradkern import _call, _extensions
from gradkern.torch import _gpu, _reroute
from gradkern.torch._kernel import Kernel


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


@pytest.fixture(autouse=True)
def without_plans():
    """A call's way must not depend on the tests before it."""
    _reroute.ROUTES.clear()


@pytest.fixture
def kernels(monkeypatch):
    """The name and the parameters of each kernel of ours that has run. It holds no tensor."""
    calls, by_keywords, by_position = Calls(), _call.run, Kernel.__call__

    def note(operation, arguments):
        calls.append(
            (operation, {name: x for name, x in arguments if not hasattr(x, "__dlpack__")})
        )

    def run(operation, outs, wanted, arguments):
        given = list(arguments.items())
        results = by_keywords(operation, outs, wanted, arguments)
        note(operation, given)
        return results

    def call(kernel, outs, *arguments):
        results = by_position(kernel, outs, *arguments)
        note(kernel.operation, zip(kernel.names, arguments, strict=True))
        return results

    monkeypatch.setattr(_call, "run", run)
    monkeypatch.setattr(Kernel, "__call__", call)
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
