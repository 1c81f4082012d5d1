"""Times a training step in EPL and in PyTorch, on all cores and with the same global batch.

tools/dev run python test/benchmarks/speed.py --models gpt2 --layouts data split
"""

import argparse
import math
import os
import sys

import baseline
import torch
from models import MODELS, make_job
from running import FILES, MIB, WARM_UP_STEPS, build, call, exported, read_log, resident_bytes, step_seconds, typical

CORES = len(os.sched_getaffinity(0))
DDP = ("ddp", "ddp-compile")
# The options, and the modes of PyTorch that do the same job.
LAYOUTS = {
    "single": ("devices=1", ("eager", "compile")),
    "data": (f"devices={CORES}", DDP),
    "zero-v2": (f"devices={CORES} zero.level=v2", ("fsdp2",)),
    "experts": (f"devices={CORES} expert.device_count={CORES}", DDP),
    "split": (f"split.device_count={CORES}", DDP),
    "pipeline": (f"pipeline.num_stages={CORES} pipeline.num_micro_batch=8 pipeline.strategy=ZeroBubble", DDP),
}


def check_loss(folder, expected):
    call(folder, "./model", "evaluate", *FILES)
    [loss] = read_log(folder, "loss")
    if not math.isclose(loss, expected, rel_tol=1e-3):
        sys.exit(f"EPL's loss is {loss}, but PyTorch's is {expected}")


def print_row(*cells):
    print("{:<8} {:<20} {:>9} {:>11} {:>10} {:>12}".format(*cells), flush=True)


def compare(name, options):
    job, peers = make_job(name, options.small), {}
    with exported(job) as folder, torch.no_grad():
        loss_without_dropout = job.model.eval()(**job.batch).item()
        for layout in options.layouts:
            keys, modes = LAYOUTS[layout]
            if name == "mixtral":
                # Transformers loops over the experts, or else hands them to PyTorch's grouped matmul.
                modes = (*modes, f"loop-{modes[0]}")
            elif layout == "experts":
                continue
            compiling = build(folder, keys)
            check_loss(folder, loss_without_dropout)
            ours = step_seconds(folder, options.steps)
            resident = resident_bytes(folder / "model", *FILES, "--steps", "2")[-1]
            print_row(name, f"EPL {layout}", f"{ours * 1e3:.1f}", f"{compiling:.1f}", resident // MIB, "")
            for mode in modes:
                if options.eager and mode.endswith("compile"):
                    continue
                if mode not in peers:
                    peers[mode] = baseline.measure(name, options.small, mode, WARM_UP_STEPS + options.steps, folder)
                seconds, resident = peers[mode]
                theirs = typical(seconds)
                compiling = f"{seconds[0] - theirs:.1f}" if mode.endswith("compile") else ""
                cells = f"{theirs * 1e3:.1f}", compiling, resident // MIB, f"{theirs / ours:.2f}x"
                print_row(name, f"PyTorch {mode}", *cells)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--layouts", nargs="+", choices=LAYOUTS, default=list(LAYOUTS))
    parser.add_argument("--eager", action="store_true", help="leave out torch.compile")
    parser.add_argument("--steps", type=int, default=6, help="how many steps the median is taken over")
    parser.add_argument("--small", action="store_true", help="tiny models, to check that the benchmark runs")
    options = parser.parse_args()
    if options.steps < 1:
        parser.error("--steps must be at least 1")

    print(f"{CORES} cores, PyTorch {torch.__version__}, median of {options.steps} steps")
    print_row("model", "system", "step (ms)", "compile (s)", "rank (MiB)", "EPL speed-up")
    for name in options.models:
        compare(name, options)


if __name__ == "__main__":
    main()
