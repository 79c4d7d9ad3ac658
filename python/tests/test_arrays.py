"""How arrays are read and written, and what is refused."""

import sys
import threading
import tracemalloc

import gradkern
import numpy as np
import pytest
import torch

X = np.random.default_rng(0).standard_normal((2, 4, 6, 8))


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


class Bare:
    """An array of which nothing is known but DLPack."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **keywords):
        return self.array.__dlpack__(**keywords)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


class Standard(Bare):
    """One from a library that follows the array API."""

    def __array_namespace__(self):
        return torch


@pytest.mark.parametrize(
    "x",
    [X[:, ::2, 1:, 3:], X[::-1, :, ::-2], X.T, np.broadcast_to(X[0, 0], (3, 6, 8)), X[:0]],
    ids=["offset", "reversed", "transposed", "broadcast", "empty"],
)
def test_any_view_is_read(x):
    np.testing.assert_allclose(gradkern.softmax(x), softmax(x))


def test_out_is_returned_and_nothing_beside_it_is_written():
    canvas = np.zeros((2, 4, 7, 16))
    out = canvas[:, :, 1:, ::-2]
    assert gradkern.softmax(X, out=out) is out
    np.testing.assert_allclose(out, softmax(X))
    assert np.count_nonzero(canvas) == X.size


def test_several_results_take_a_tuple():
    values = np.empty(3)
    spectrum = gradkern.eigh(np.diag([3.0, 1, 2]), out=(values, None))
    assert spectrum.values is values
    assert values.tolist() == [1, 2, 3]
    with pytest.raises(ValueError, match="out must be a tuple"):
        gradkern.eigh(np.eye(3), out=values)


def test_softmax_works_in_place():
    x = X.copy()
    gradkern.softmax(x, out=x)
    np.testing.assert_allclose(x, softmax(X))


def test_nothing_is_copied():
    x = np.ones((1000, 2000))[::-1, ::2]
    out = np.empty(x.shape, order="F")
    tracemalloc.start()
    gradkern.softmax(x, out=out)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < x.nbytes / 100


def test_a_call_keeps_no_reference():
    x, out = X.copy(), np.empty_like(X)
    before = sys.getrefcount(x), sys.getrefcount(out)
    gradkern.softmax(x, out=out)
    with pytest.raises(ValueError, match="axis"):
        gradkern.softmax(x, 9, out=out)
    assert (sys.getrefcount(x), sys.getrefcount(out)) == before


def test_a_read_only_array_is_read_but_never_written(tmp_path):
    np.save(tmp_path / "x.npy", X)
    mapped = np.load(tmp_path / "x.npy", mmap_mode="r")
    for x in (mapped, Bare(mapped)):
        np.testing.assert_allclose(gradkern.softmax(x), softmax(X))
        with pytest.raises(ValueError, match="softmax: out is read-only"):
            gradkern.softmax(X, out=x)


def test_the_result_follows_the_layout_of_the_input_unless_told():
    last = np.ones((2, 6, 8, 4)).transpose(0, 3, 1, 2)
    assert gradkern.max_pool(last, 2).transpose(0, 2, 3, 1).flags.c_contiguous
    assert gradkern.max_pool(X, 2).flags.c_contiguous
    assert gradkern.max_pool(last, 2, layout="channels_first").flags.c_contiguous


def test_the_result_is_of_the_first_argument_s_library():
    w = np.ones((1, 4, 1, 1))
    expected = X.sum(1, keepdims=True)
    for x, kind in (
        (torch.from_numpy(X), torch.Tensor),
        (Bare(X), np.ndarray),
        (Standard(X), torch.Tensor),
    ):
        y = gradkern.conv(x, Bare(w))
        assert type(y) is kind
        np.testing.assert_allclose(y, expected)


@pytest.mark.parametrize("x", [torch.ones(3), np.ones(3, np.float32)], ids=["torch", "numpy"])
def test_writing_to_a_tensor_that_autograd_saved_is_noticed(x):
    saved = torch.ones(3)
    loss = (torch.ones(3, requires_grad=True) * saved).sum()
    gradkern.softmax(x, out=saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_scratch_memory_that_earlier_calls_left_changes_no_result():
    rng = np.random.default_rng(0)
    w = rng.standard_normal((16, 16, 3, 3))
    for size in (6, 40, 9, 70, 6):
        x = rng.standard_normal((2, 16, size, size))
        gradkern.conv(np.full_like(x, np.nan), np.full_like(w, np.nan), padding=1)
        expected = torch.conv2d(torch.from_numpy(x), torch.from_numpy(w), padding=1)
        np.testing.assert_allclose(gradkern.conv(x, w, padding=1), expected, atol=1e-11)


def test_other_python_threads_run_during_a_call():
    """Only a thread that runs during the call can see a result that is partly written."""
    x, out = np.zeros((4000, 4000), np.float32), np.empty((4000, 4000), np.float32)
    for _ in range(100):
        out[[0, -1]] = 0
        worker = threading.Thread(target=gradkern.softmax, args=[x], kwargs={"out": out})
        worker.start()
        while worker.is_alive():
            if out[0, 0] != 0 and out[-1, -1] == 0:
                return worker.join()
    pytest.fail("the GIL was held")


W = np.ones((2, 4, 3, 3))
NEGATED = torch.ones(W.shape, dtype=torch.complex128).conj().imag
MISALIGNED = np.frombuffer(bytes(33), np.float64, 4, offset=1)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: gradkern.conv(X, W[:, :3]), ValueError, r"conv: w is \[2, 3, 3, 3\], but x"),
        (lambda: gradkern.conv3d(X, W), ValueError, "conv3d: "),
        (lambda: gradkern.conv(X, W, stride=0), ValueError, "conv: .*stride"),
        (lambda: gradkern.conv(X, W, stride=1.5), TypeError, "stride is 1.5, but must be an int"),
        (lambda: gradkern.conv(X, W, strides=2), TypeError, "no argument 'strides'"),
        (lambda: gradkern.conv(X, W, padding="full"), ValueError, "'same_lower' or 'valid'"),
        (lambda: gradkern.conv(X, W.astype("f4")), TypeError, "w is float32, .* float64, like x"),
        (lambda: gradkern.softmax(X.astype("i8")), TypeError, "x is int64, but must be float32"),
        (lambda: gradkern.logm(np.eye(2, dtype="f2")), TypeError, "must be float32 or float64"),
        (lambda: gradkern.softmax([1.0, 2.0]), TypeError, "x is of type list"),
        (lambda: gradkern.softmax(X.astype(">f8")), TypeError, "byte order"),
        (lambda: gradkern.softmax(MISALIGNED), ValueError, "not aligned"),
        (lambda: gradkern.softmax(np.ma.masked_less(X, 0)), TypeError, "mask would be lost"),
        (lambda: gradkern.covariance(X, shrinkage=True), TypeError, "True, but must be a number"),
        (lambda: gradkern.softmax(NEGATED), ValueError, "x is negated lazily"),
        (lambda: gradkern.conv(X, NEGATED), ValueError, "w is negated lazily"),
        (lambda: gradkern.softmax(np.ones([1] * 9)), ValueError, "9 axes"),
        (lambda: gradkern.softmax(X, out=X[0].copy()), ValueError, r"out is \[4, 6, 8\], but"),
        (lambda: gradkern.softmax(X[:, :, 1:], out=X[:, :, :-1]), ValueError, "overlap"),
        (lambda: gradkern.softmax(X, threads=-1), ValueError, "threads"),
        (lambda: gradkern.softmax(torch.ones(2, requires_grad=True)), ValueError, "gradkern.torch"),
    ],
)
def test_bad_input_is_refused_with_its_cause(call, error, message):
    before = X.copy()
    with pytest.raises(error, match=message):
        call()
    np.testing.assert_array_equal(X, before)
