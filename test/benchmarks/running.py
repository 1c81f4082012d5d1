"""Exports, compiles and runs a job in a folder, and measures that."""

import json
import re
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from safetensors.torch import save_file

import epl

MIB = 1 << 20
WARM_UP_STEPS = 2
FILES = ["--weights", "weights.safetensors", "--data", "batch.safetensors", "--log", "log.jsonl"]


def call(folder, *command):
    """Returns what it wrote to standard error."""
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode != 0:
        sys.exit(f"{command[0]} failed:\n{done.stderr}")
    return done.stderr


@contextmanager
def exported(job):
    with tempfile.TemporaryDirectory() as folder:
        epl.export(job.model, job.batch, job.optimizer(), folder, clip_norm=job.clip_norm)
        if not any(column.is_meta for column in job.batch.values()):
            save_file(job.batch, Path(folder, "batch.safetensors"))
        yield Path(folder)


def children_seconds():
    """The CPU time of the commands so far."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def parallelize(folder, options):
    call(folder, "epl-opt", "model.mlir", f"--parallelize={options}", "-o", "parallel.mlir")


def build(folder, options):
    """Returns the seconds that it took."""
    start = time.perf_counter()
    parallelize(folder, options)
    call(folder, "epl-translate", "parallel.mlir", "--target=cpu", "-o", "model")
    return time.perf_counter() - start


def report(folder, *flags):
    call(folder, "epl-translate", "parallel.mlir", "--report=json", *flags, "-o", "report.json")
    return json.loads((folder / "report.json").read_text())


def read_log(folder, key):
    return [json.loads(line)[key] for line in (folder / "log.jsonl").read_text().splitlines()]


def typical(seconds):
    return statistics.median(seconds[WARM_UP_STEPS:])


def step_seconds(folder, steps):
    call(folder, "./model", "train", *FILES, "--steps", str(WARM_UP_STEPS + steps))
    return typical(read_log(folder, "seconds"))


def _high_water_marks(executable):
    """Of the processes that run this file, by their ids."""
    marks = {}
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if (process / "exe").readlink() == executable:
                marks[process.name] = 1024 * int(re.search(r"VmHWM:\s*(\d+)", (process / "status").read_text())[1])
        except (OSError, TypeError):  # It has just ended, or is another user's.
            continue
    return marks


def resident_bytes(executable, *flags):
    """The peak of each process of a training run, the least first.

    The kernel keeps each one's highest mark, so only growth in its last milliseconds can be missed.
    """
    marks = {}
    with tempfile.TemporaryFile("w+") as messages:
        job = subprocess.Popen([executable, "train", *flags], cwd=executable.parent, stderr=messages)
        while job.poll() is None:
            marks |= _high_water_marks(executable.resolve())
            time.sleep(0.005)
        if job.returncode != 0:
            messages.seek(0)
            sys.exit(f"the training failed:\n{messages.read()}")
    return sorted(marks.values())
