"""Each program has a process of its own, in which the threads can be counted."""

import sys

import pytest
from support import output_of

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="threads are counted in /proc")


def test_pytorch_s_number_of_threads_is_followed_and_its_pool_is_shared():
    program = """
        import os, torch, gradkern.torch as gkt

        def started_by(work):
            before = len(os.listdir("/proc/self/task"))
            work()
            print(len(os.listdir("/proc/self/task")) - before)

        torch.set_num_threads(1)
        x, w = torch.ones(4, 16, 24, 24, 24), torch.ones(16, 16, 3, 3, 3)
        started_by(lambda: gkt.conv(x, w))
        torch.set_num_threads(3)
        started_by(lambda: gkt.conv(x, w))
        started_by(x.exp)
    """
    assert output_of(program, OMP_NUM_THREADS="4").split() == ["0", "2", "0"]


def test_a_call_on_numpy_arrays_takes_threads():
    program = """
        import os, numpy as np, gradkern
        x = np.ones((2000, 2000))
        before = len(os.listdir("/proc/self/task"))
        for threads in (1, 2, None):
            gradkern.softmax(x, threads=threads)
            print(len(os.listdir("/proc/self/task")) - before)
    """
    assert output_of(program, OMP_NUM_THREADS="3").split() == ["0", "1", "2"]


# A release wheel has one libgomp, and PyTorch has another.
@pytest.mark.parametrize("imports", ["gradkern", "gradkern, torch", "torch, gradkern"])
@pytest.mark.parametrize("fork_handler", ["TRUE", "FALSE"])  # scikit-learn turns off LLVM's
def test_a_forked_child_can_use_threads_after_its_parent_did(imports, fork_handler):
    program = f"""
        import os, signal, numpy as np, {imports}
        x = np.ones((2000, 2000))
        gradkern.softmax(x, threads=2)
        if os.fork() == 0:
            signal.alarm(60)
            print(gradkern.softmax(x, threads=2)[-1, -1], flush=True)
            os._exit(0)
        os.wait()
    """
    assert float(output_of(program, KMP_INIT_AT_FORK=fork_handler)) == 1 / 2000
