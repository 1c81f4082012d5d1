"""Times a training step in EPL and in PyTorch, on all cores and with the same global batch.

tools/dev run python test/benchmarks/speed.py --models gpt2 --devices 2
"""

import argparse
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import baseline
import torch
from models import MODELS, make_job
from safetensors.torch import save_file

import epl

WARM_UP_STEPS = 3
FILES = ["--weights", "weights.safetensors", "--data", "batch.safetensors", "--log", "log.jsonl"]


def call(folder, *command):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode != 0:
        sys.exit(f"{command[0]} failed:\n{done.stderr}")


def read_log(folder, key):
    return [json.loads(line)[key] for line in (folder / "log.jsonl").read_text().splitlines()]


def export(job, folder):
    """Returns PyTorch's loss without dropout, which the executable must reproduce."""
    epl.export(job.model, job.batch, job.optimizer(), folder, clip_norm=job.clip_norm)
    save_file(job.batch, folder / "batch.safetensors")
    with torch.no_grad():
        return job.model.eval()(**job.batch).item()


def time_epl(folder, devices, steps, expected_loss):
    """The time of each step, and that of compiling."""
    start = time.perf_counter()
    call(folder, "epl-opt", "model.mlir", f"--parallelize=devices={devices}", "-o", "parallel.mlir")
    call(folder, "epl-translate", "parallel.mlir", "--target=cpu", "-o", "model")
    compile_seconds = time.perf_counter() - start

    call(folder, "./model", "evaluate", *FILES)
    [loss] = read_log(folder, "loss")
    if not math.isclose(loss, expected_loss, rel_tol=1e-3):
        sys.exit(f"EPL's loss is {loss}, but PyTorch's is {expected_loss}")
    call(folder, "./model", "train", *FILES, "--steps", str(steps))
    return read_log(folder, "seconds"), compile_seconds


def typical(seconds):
    return statistics.median(seconds[WARM_UP_STEPS:])


def print_row(*cells):
    print("{:<8} {:>7}  {:<20} {:>9} {:>11} {:>12}".format(*cells), flush=True)


def compare(name, options, folder):
    steps = WARM_UP_STEPS + options.steps
    expected_loss = export(make_job(name, options.small), folder)
    for devices in options.devices:
        seconds, compile_seconds = time_epl(folder, devices, steps, expected_loss)
        ours = typical(seconds)
        print_row(name, devices, "EPL", f"{ours * 1e3:.1f}", f"{compile_seconds:.1f}", "")
        for mode in options.modes:
            compiled = mode == "compile"
            seconds = baseline.step_seconds(name, options.small, devices, compiled, steps, folder / f"{mode}{devices}")
            theirs = typical(seconds)
            label = f"PyTorch {'DDP ' if devices > 1 else ''}{mode}"
            compile_cell = f"{seconds[0] - theirs:.1f}" if compiled else ""
            print_row(name, devices, label, f"{theirs * 1e3:.1f}", compile_cell, f"{theirs / ours:.2f}x")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--devices", nargs="+", type=int, choices=[1, 2, 4, 8], default=[1, 2])
    parser.add_argument("--modes", nargs="*", choices=["eager", "compile"], default=["eager", "compile"])
    parser.add_argument("--steps", type=int, default=10, help="how many steps the median is taken over")
    parser.add_argument("--small", action="store_true", help="tiny models, to check that the benchmark runs")
    options = parser.parse_args()
    if options.steps < 1:
        parser.error("--steps must be at least 1")

    print(f"{len(os.sched_getaffinity(0))} cores, PyTorch {torch.__version__}, median of {options.steps} steps")
    print_row("model", "devices", "system", "step (ms)", "compile (s)", "EPL speed-up")
    for name in options.models:
        with tempfile.TemporaryDirectory() as folder:
            compare(name, options, Path(folder))


if __name__ == "__main__":
    main()
