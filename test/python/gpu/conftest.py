import os

import pytest

from gpu.emulation import EMULATOR


@pytest.fixture(scope="module", autouse=True)
def emulated_gpus():
    """Makes `support.tools` compile for CUDA, and what it runs load the emulator."""
    if not (EMULATOR / "libcuda.so.1").exists():
        pytest.skip("the emulator was not built: it needs the headers of CUDA 13, cuBLAS, cuDNN and NCCL")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TEST_TARGET", "cuda")
        patch.setenv("LD_LIBRARY_PATH", str(EMULATOR), prepend=os.pathsep)
        yield


@pytest.fixture(params=["forward", "reverse"])
def order(request, monkeypatch):
    monkeypatch.setenv("EMULATED_ORDER", request.param)
