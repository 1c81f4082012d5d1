"""What can be known of a real GPU's run without one: ptxas's verdict, and a rehearsal of the kit."""

import sys

from gpu.emulation import ROOT
from support import tools


def test_no_kernel_of_a_benchmark_spills():
    output = tools.run(sys.executable, ROOT / "test/benchmarks/spills.py", "--models", "convnet", "--options", "")
    assert output.count(" 0 spill") == 2


def test_the_kit_passes_its_rehearsal(tmp_path):
    tools.run(sys.executable, ROOT / "test/gpu/make_kit.py", tmp_path / "kit", "--rehearsal")
    output = tools.run(sys.executable, tmp_path / "kit/run.py", "--rehearsal")
    assert output.count("ok   ") == 3
    assert output.count("checks passed") == 2
    assert "times as fast" in output
