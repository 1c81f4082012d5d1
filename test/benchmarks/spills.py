"""Assembles the benchmarks' GPU kernels for sm_80 and sm_90, and fails if one spills registers. It needs no GPU.

tools/dev run python test/benchmarks/spills.py
"""

import argparse
import os
import re
import shutil
import sys
from pathlib import Path

from models import MODELS, make_job
from running import call, exported, parallelize

OPTIONS = ["", "amp.level=O1 amp.dtype=bf16", "devices=2 amp.level=O1 zero.level=v1"]


def find_ptxas():
    homes = [os.environ.get("CUDA_HOME"), *(Path(p).resolve().parents[1] for p in [shutil.which("nvcc")] if p)]
    folders = [f"{home}/bin" for home in homes if home] + [os.environ["PATH"], "/usr/local/cuda/bin"]
    return shutil.which("ptxas", path=os.pathsep.join(folders)) or sys.exit("ptxas is not installed")


def count_spills(name, options, folder):
    parallelize(folder, options)
    call(folder, "epl-translate", "parallel.mlir", "--target=cuda", "--emit=asm", "-o", "kernels.ptx")
    total = 0
    for arch in ("sm_80", "sm_90"):
        report = call(folder, find_ptxas(), "--verbose", f"--gpu-name={arch}", "kernels.ptx")
        kernels = re.findall(r"entry function '(\w+)'.*?(\d+) bytes spill stores.*?Used (\d+) registers", report, re.S)
        registers = max(int(used) for _, _, used in kernels)
        spilling = [kernel for kernel, size, _ in kernels if size != "0"]
        verdict = f"{len(kernels)} kernels, up to {registers} registers, {len(spilling)} spill"
        print(f"{name} {arch} [{options}]: {verdict}", *spilling, flush=True)
        total += len(spilling)
    return total


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--options", nargs="+", default=OPTIONS, help="those of --parallelize, one text for each run")
    arguments = parser.parse_args()
    spilling = 0
    for name in arguments.models:
        with exported(make_job(name)) as folder:
            spilling += sum(count_spills(name, options, folder) for options in arguments.options)
    return int(spilling > 0)


if __name__ == "__main__":
    sys.exit(main())
