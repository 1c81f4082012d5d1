"""The CPU time of a Mixtral's step on one thread, in EPL and in eager PyTorch. Other work may share the machine.

`speed.py --models mixtral` times it by the clock, on all cores, in every layout and beside `torch.compile`.
"""

import argparse
import statistics
import time

import torch
from models import make_job
from running import FILES, build, call, children_seconds, exported
from speed import check_loss

# Transformers' code for the experts.
MODES = {"grouped": "grouped_mm", "loop": "eager"}


def in_epl(folder, steps):
    """A run of one step takes the start and the first touch of memory out of a longer one."""
    seconds = []
    for count in (1, 1 + steps):
        start = children_seconds()
        call(folder, "./model", "train", *FILES, "--threads", "1", "--steps", str(count))
        seconds.append(children_seconds() - start)
    return (seconds[1] - seconds[0]) / steps


def in_pytorch(job, mode, steps):
    job.model.net.set_experts_implementation(MODES[mode])
    optimizer = job.optimizer(fused=True)
    seconds = []
    for _ in range(1 + steps):
        start = time.process_time()
        optimizer.zero_grad()
        job.model(**job.batch).backward()
        optimizer.step()
        seconds.append(time.process_time() - start)
    return statistics.median(seconds[1:])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--modes", nargs="+", choices=MODES, default=list(MODES))
    parser.add_argument("--layers", type=int, default=4)
    parser.add_argument("--steps", type=int, default=3)
    options = parser.parse_args()
    torch.set_num_threads(1)
    job = make_job("mixtral", layers=options.layers)
    with exported(job) as folder:
        build(folder, "devices=1")
        with torch.no_grad():
            check_loss(folder, job.model(**job.batch).item())
        for mode in options.modes:
            theirs, ours = in_pytorch(job, mode, options.steps), in_epl(folder, options.steps)
            print(f"PyTorch {mode} {theirs:.2f} s, EPL {ours:.2f} s: {theirs / ours:.2f}x", flush=True)


if __name__ == "__main__":
    main()
