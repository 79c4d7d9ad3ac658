"""The memory of large results on the CPU, which is kept for later ones."""

import threading

import gradkern.torch as gkt
import pytest
import torch

MIB = 1 << 20

pytestmark = pytest.mark.skipif(
    not hasattr(torch.UntypedStorage, "_swap_data_ptr_"), reason="this PyTorch keeps its memory"
)


def result(mebibytes, value=1.0):
    return gkt.relu(torch.full((mebibytes * MIB // 4,), value))


@pytest.fixture(autouse=True)
def emptied():
    gkt.empty_cache()


def test_a_freed_result_serves_the_next_until_the_cache_is_emptied():
    address = result(3).data_ptr()
    again = result(3, 2.0)
    assert again.data_ptr() == address
    assert again.eq(2).all()
    del again
    assert [gkt.empty_cache(), gkt.empty_cache()] == [3 * MIB, 0]
    in_use = result(3, 4.0)
    assert gkt.empty_cache() == 0
    assert in_use.eq(4).all()


@pytest.mark.parametrize(
    "keep", [lambda y: y[1:], torch.Tensor.numpy, torch.from_dlpack, torch.Tensor.share_memory_]
)
def test_whatever_still_sees_a_result_keeps_its_values(keep):
    kept = keep(result(1, 5.0))
    assert result(1, 7.0).eq(7).all()
    assert (kept == 5).all()


def test_so_does_its_storage_alone():
    storage = result(1, 5.0).untyped_storage()
    result(1, 7.0)
    assert torch.empty(0).set_(storage).eq(5).sum() == MIB // 4


each_change = pytest.mark.parametrize(
    "change",
    [torch.Tensor.numpy, torch.Tensor.share_memory_, lambda y: y.untyped_storage().resize_(0)],
)


@each_change
def test_a_result_is_an_ordinary_tensor_whatever_became_of_the_last(change):
    change(result(2))
    for _ in range(2):
        y = result(2, 3.0)
        count = y.numel()
        assert (y.untyped_storage().nbytes(), y.is_shared()) == (2 * MIB, False)
        assert y.resize_(2 * count)[:count].eq(3).all()


@each_change
def test_a_result_that_cannot_serve_again_is_not_kept(change):
    result(8)  # which makes room for all that follow
    for _ in range(6):
        change(result(1))
    result(1)
    assert gkt.empty_cache() == (8 + 1) * MIB


def test_changing_sizes_keep_at_most_twice_the_peak():
    for mebibytes in range(1, 13):
        result(mebibytes)
    assert 12 * MIB <= gkt.empty_cache() <= 24 * MIB


def test_threads_never_share_a_block():
    def work(value):
        right.extend(bool(result(1, value).eq(value).all()) for _ in range(20))

    right = []
    threads = [threading.Thread(target=work, args=[float(value)]) for value in range(1, 4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert right == [True] * 60
