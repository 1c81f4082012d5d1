"""Runs a model through the reference interpreter."""

import tempfile
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from support.tools import as_file, run


def interpret(
    mlir_path, weights=None, data=None, function="train", steps=1, seed=0, valid_rows=None
) -> dict[str, np.ndarray]:
    """Returns `output/<name>` stacked over the steps, the last step's `gradient/<name>` and the final `state/<name>`.

    `weights` and `data` are safetensors files or dicts of arrays. A failure raises `support.tools.ToolError`.
    """
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        flags = ["--function", function, "--steps", steps, "--seed", seed, "--output", folder / "output"]
        if weights:
            flags += ["--weights", as_file(weights, folder / "weights")]
        if data:
            flags += ["--data", as_file(data, folder / "data")]
        if valid_rows is not None:
            flags += ["--valid-rows", valid_rows]
        run("epl-interpret", mlir_path, *flags)
        return load_file(folder / "output")


def section(results, prefix):
    """The `output`, `gradient` or `state` entries of the interpreter's results, by their own names."""
    return {name.removeprefix(f"{prefix}/"): array for name, array in results.items() if name.startswith(f"{prefix}/")}
