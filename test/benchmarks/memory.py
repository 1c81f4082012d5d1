"""Compares each rank's peak resident memory, loading and saving included, with the report's `peak`.

tools/dev run python test/benchmarks/memory.py --models bert
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from models import MODELS, make_job
from speed import FILES, call, export

MIB = 1 << 20
LAYOUTS = (
    "devices=1",
    "devices=2",
    "devices=2 zero.level=v1 pipeline.num_micro_batch=2",
    "devices=4 zero.level=v2",
    "devices=2 zero.level=v2 gradient_checkpoint.type=auto amp.level=O1 amp.dtype=bf16",
)


def high_water_marks(executable):
    """Of the processes that run this file, by their ids."""
    marks = {}
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if (process / "exe").readlink() == executable:
                marks[process.name] = 1024 * int(re.search(r"VmHWM:\s*(\d+)", (process / "status").read_text())[1])
        except (OSError, TypeError):  # It has just ended, or is another user's.
            continue
    return marks


def resident_bytes(folder, ranks):
    """The kernel keeps each process's highest mark, so only growth in its last milliseconds can be missed."""
    executable, marks = (folder / "model").resolve(), {}
    job = subprocess.Popen([executable, "train", *FILES, "--steps", "2", "--save", "trained.safetensors"], cwd=folder)
    while job.poll() is None:
        marks |= high_water_marks(executable)
        time.sleep(0.005)
    if job.returncode != 0:
        sys.exit("the training failed")
    # The process that starts the ranks is smaller than any of them.
    return sorted(marks.values())[-ranks:]


def compare(name, options, folder):
    """Returns whether every rank is within 5% and 100 MiB of the report."""
    call(folder, "epl-opt", "model.mlir", f"--parallelize={options}", "-o", "parallel.mlir")
    call(folder, "epl-translate", "parallel.mlir", "--target=cpu", "-o", "model")
    call(folder, "epl-translate", "parallel.mlir", "--report=json", "-o", "report.json")
    report = json.loads((folder / "report.json").read_text())
    peak = report["stages"][0]["memory"]["peak"]
    resident = resident_bytes(folder, report["mesh"]["data"])
    print(f"{name:<8} {peak / MIB:>9.0f} {resident[0] / MIB:>8.0f} {resident[-1] / MIB:>8.0f}  {options}", flush=True)
    return all(abs(each - peak) <= 0.05 * peak + 100 * MIB for each in resident)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--layouts", nargs="+", default=LAYOUTS, help="options of --parallelize, without stages")
    options = parser.parse_args()

    print(f"{'MiB':<8} {'reported':>9} {'least':>8} {'most':>8}  options")
    results = []
    for name in options.models:
        with tempfile.TemporaryDirectory() as folder:
            export(make_job(name, small=False), Path(folder))
            results += [compare(name, layout, Path(folder)) for layout in options.layouts]
    if not all(results):
        sys.exit("a rank is further from the report than 5% and 100 MiB")


if __name__ == "__main__":
    main()
