import gradkern
import pytest
import torch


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
