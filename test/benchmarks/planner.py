"""Holds the planner against measured steps, and times it on a very large model.

tools/dev run python test/benchmarks/planner.py forecasts
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import contextmanager, nullcontext

from models import MODELS, llama_8b, llama_70b, make_job, mixtral_8x22b
from running import MIB, build, call, exported, parallelize, report, step_seconds
from speed import LAYOUTS

STEPS = {"bert": 2, "gpt2": 2, "convnet": 30}
ROUNDS = 3


def measure(folder, name, layouts, surroundings=nullcontext):
    """Each layout's last report, and the medians of its step and of its forecast's error.

    A machine's speed drifts, so the layouts take turns, and each is planned from a probe of its own.
    """
    reports, seconds, errors = {}, defaultdict(list), defaultdict(list)
    os.environ["XDG_CACHE_HOME"] = str(folder / "cache")
    for key in ROUNDS * list(layouts):
        shutil.rmtree(folder / "cache", ignore_errors=True)
        build(folder, layouts[key])
        reports[key] = report(folder)
        with surroundings():
            seconds[key].append(step_seconds(folder, STEPS[name]))
        errors[key].append(reports[key]["step_seconds"] / seconds[key][-1] - 1)
    return reports, *({key: statistics.median(each[key]) for key in layouts} for each in (seconds, errors))


def forecasts(models):
    """Forecasts beside measured steps, and the planner's choice beside the best layout by hand."""
    layouts = {key: options for key, (options, _) in LAYOUTS.items()} | {"auto": "auto.auto_parallel=true"}
    for name in models:
        with exported(make_job(name)) as folder:
            reports, measured, errors = measure(folder, name, layouts)
        for key, seconds in measured.items():
            print(f"{name} {key}: {seconds:.3f} s, forecast {errors[key]:+.0%}")
        ratio = measured.pop("auto") / min(measured.values())
        print(f"{name}: {ratio:.2f} times the best by hand, with {reports['auto']['options']}", flush=True)


@contextmanager
def busy_core(core):
    loop = subprocess.Popen(["taskset", "--cpu-list", str(core), "sh", "-c", "while :; do :; done"])
    try:
        yield
    finally:
        loop.kill()
        loop.wait()


def unequal(models):
    """Two ranks, of which the second shares its core with a busy loop."""
    cores = sorted(os.sched_getaffinity(0))[:2]
    os.sched_setaffinity(0, cores)
    for name in models:
        with exported(make_job(name)) as folder:
            (folder / "spec").write_text('host { device { preset: "core" } device { preset: "core" speed: 0.5 } }')
            layouts = {"even": "devices=2", "balanced": "devices=2 cluster.spec=spec"}
            reports, measured, _ = measure(folder, name, layouts, lambda: busy_core(cores[1]))
        even, balanced = measured.values()
        print(f"{name}: even {even:.3f} s, balanced {balanced:.3f} s, {even / balanced:.2f}x")
        print(f"  with {reports['balanced']['options']}", flush=True)


def timed(folder, *command):
    start = time.perf_counter()
    call(folder, sys.executable, "-S", "-c", PEAK_OF_CHILD, *command)
    print(f"{command[0]}: {time.perf_counter() - start:.0f} s, {int((folder / 'peak').read_text()) >> 10} MiB")


# A child's peak starts at its parent's, so a small process stands between.
PEAK_OF_CHILD = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
open("peak", "w").write(str(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss))
"""


def plan_for_h100s(job, devices):
    options = f"auto.auto_parallel=true devices={devices} cluster.spec=h100x8 amp.level=O1 amp.dtype=bf16"
    with exported(job) as folder:
        timed(folder, "epl-opt", "model.mlir", f"--parallelize={options}", "-o", "parallel.mlir")
        timed(folder, "epl-translate", "parallel.mlir", "--target=cuda", "--arch=sm_90", "-o", "model")
        plan = report(folder, "--target=cuda")
        peak = max(stage["memory"]["peak"] for stage in plan["stages"])
        print(f"simulated: {plan['step_seconds']:.1f} s a step, MFU {plan['mfu']:.0%}, {peak // MIB} MiB a device")
        print(f"  with {plan['options']}")


def large(_):
    """Llama with 70 billion parameters, for 1,024 H100s."""
    plan_for_h100s(llama_70b(examples=1024, length=4096), devices=1024)


def long(_):
    """Llama 3 8B on sequences of 131,072 tokens, for 64 H100s."""
    plan_for_h100s(llama_8b(examples=32, length=131072), devices=64)


def mixture(_):
    """Mixtral 8x22B, for 256 H100s."""
    plan_for_h100s(mixtral_8x22b(examples=1024, length=4096), devices=256)


def hidden(_):
    """The communication that nothing hides, for Llama 70B on 64 H100s."""
    common = "devices=64 cluster.spec=h100x8 amp.level=O1 amp.dtype=bf16 auto.auto_parallel=true"
    with exported(llama_70b(examples=128, length=8192)) as folder:
        for traffic in ("f32", "bf16"):
            parallelize(folder, f"{common} communication.dtype={traffic}")
            plan = report(folder, "--target=cuda")
            share = max(stage["exposed_communication_seconds"] for stage in plan["stages"]) / plan["step_seconds"]
            print(f"simulated: {plan['step_seconds']:.1f} s a step, {share:.1%} exposed, MFU {plan['mfu']:.0%}")
            print(f"  with {plan['options']}", flush=True)


def main():
    parts = {part.__name__: part for part in (forecasts, unequal, large, long, mixture, hidden)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=parts, help=" ".join(f"{name}: {part.__doc__}" for name, part in parts.items()))
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    options = parser.parse_args()
    parts[options.part](options.models)


if __name__ == "__main__":
    main()
