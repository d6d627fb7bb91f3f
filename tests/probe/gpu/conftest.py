import pytest

from sparkprobe.probe.base.units import GIB
from sparkprobe.probe.gpu.worker.cuda.driver import CudaDriver
from sparkprobe.probe.gpu.worker.session import Session


@pytest.fixture(scope="module")
def gpu():
    gpu = CudaDriver()
    gpu.open_context()
    return gpu


@pytest.fixture
def session(gpu):
    return Session(gpu, GIB, busy=False)
