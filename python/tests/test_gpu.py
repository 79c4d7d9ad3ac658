"""Streams, graphs and other libraries' arrays."""

import gradkern
import gradkern.torch as gkt
import numpy as np
import pytest
import torch
from support import close

pytestmark = pytest.mark.gpu

BUSY_CYCLES = 200_000_000


def test_work_is_enqueued_on_pytorch_s_current_stream():
    x, w = torch.zeros(2, 4, 9, device="cuda"), torch.ones(1, 4, 1, device="cuda")
    gradkern.conv(x, w)  # the first launch of a kernel may wait for the whole device
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(BUSY_CYCLES)
        x.fill_(1)
        assert (gradkern.conv(x, w) == 4).all()


def test_a_training_step_can_be_captured_as_a_graph():
    x = torch.randn(2, 4, 8, 8, device="cuda", dtype=torch.float64)
    w = torch.randn(4, 4, 3, 3, device="cuda", dtype=torch.float64, requires_grad=True)

    def step():
        y = gkt.softmax(gkt.max_pool(gkt.conv(x, w), 2), 1)
        loss = gkt.logm(gkt.covariance(y.flatten(2), shrinkage=0.5)).sum()
        return torch.autograd.grad(loss, w)

    step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        replayed = step()
    x.normal_()
    graph.replay()
    close(replayed, step())


def test_cupy_s_arrays_and_stream():
    cupy = pytest.importorskip("cupy")
    x, w = cupy.zeros((2, 9, 5)).transpose(0, 2, 1)[:, 1:], cupy.ones((3, 4, 1))
    gradkern.conv(x, w)
    x.fill(0)
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        with torch.cuda.stream(torch.cuda.ExternalStream(stream.ptr)):
            torch.cuda._sleep(BUSY_CYCLES)
        x.fill(1)
        y = gradkern.conv(x, w)
        assert isinstance(y, cupy.ndarray)
        np.testing.assert_array_equal(y.get(), np.full((2, 3, 9), 4))


def test_an_out_of_another_library_is_ready_on_return():
    cupy = pytest.importorskip("cupy")
    x, out = torch.zeros(3, 4, device="cuda"), cupy.zeros((3, 4), "float32")
    gradkern.softmax(x)
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(BUSY_CYCLES)
        gradkern.softmax(x, out=out)
        np.testing.assert_array_equal(out.get(), np.full((3, 4), 0.25))


def test_jax_s_arrays(monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax = pytest.importorskip("jax")
    x = jax.numpy.arange(24.0).reshape(2, 3, 4)
    y = gradkern.softmax(x)
    assert y.devices() == x.devices()
    np.testing.assert_allclose(y, jax.nn.softmax(x), rtol=1e-5)


def test_arrays_on_two_devices_are_refused():
    x, w = torch.ones(1, 1, 4), torch.ones(1, 1, 1)
    with pytest.raises(ValueError, match="w is on the CPU, but x is on GPU 0"):
        gradkern.conv(x.cuda(), w)
    with pytest.raises(ValueError, match="w is on GPU 0, but x is on the CPU"):
        gradkern.conv(x, w.cuda())


@pytest.mark.parametrize("tf32", [False, True])
def test_tf32_follows_pytorch_s_setting(tf32, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", tf32)
    x, w = torch.randn(2, 32, 8, 8, device="cuda"), torch.randn(32, 32, 3, 3, device="cuda")
    error = (gkt.conv(x, w) - gkt.conv(x.double(), w.double())).abs().max()
    assert (error > 1e-3) == tf32
