import os

import pytest

from gpu.emulation import DOUBLES


@pytest.fixture(scope="module", autouse=True)
def emulated_gpus():
    """Makes `support.tools` compile for CUDA, and what it runs load the doubles."""
    if not (DOUBLES / "libcuda.so.1").exists():
        pytest.skip("the doubles were not built: they need the headers of CUDA 13, cuBLAS, cuDNN and NCCL")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TEST_TARGET", "cuda")
        patch.setenv("LD_LIBRARY_PATH", str(DOUBLES), prepend=os.pathsep)
        yield


@pytest.fixture(params=["forward", "reverse"])
def order(request, monkeypatch):
    monkeypatch.setenv("EMULATED_ORDER", request.param)
