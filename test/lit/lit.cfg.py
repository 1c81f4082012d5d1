"""Runs the tests with the tools on PATH: `lit test/lit`."""

import os
import platform
from pathlib import Path

import lit.formats

config = globals()["config"]  # lit provides it.
here = Path(__file__).resolve().parent
root = here.parents[1]

config.name = "EPL"
config.test_format = lit.formats.ShTest(execute_external=False)
config.suffixes = [".mlir", ".test"]
config.excludes = ["Inputs"]
config.available_features.add(platform.machine())
if (root / "build" / "lib" / "epl_cuda_kernels.bc").exists():
    config.available_features.add("cuda")
config.test_source_root = str(here)
config.test_exec_root = str(root / "build" / "lit")
config.substitutions += [("%mlp", str(root / "examples" / "mlp.mlir")), ("%inputs", str(here / "Inputs"))]
# A variable such as EPL_DEVICES would change what the tests compile.
config.environment = {name: value for name, value in os.environ.items() if not name.startswith("EPL_")}
