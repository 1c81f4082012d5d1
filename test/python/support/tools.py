"""Runs EPL's tools, which must be on PATH, and the executables that they make."""

import json
import os
import subprocess
from pathlib import Path

from safetensors.numpy import load_file, save_file

TIMEOUT_SECONDS = 180


class ToolError(RuntimeError):
    """A command failed; `stderr` is what it said."""

    def __init__(self, process):
        super().__init__(f"{' '.join(process.args)} exited with {process.returncode}:\n{process.stderr}")
        self.returncode = process.returncode
        self.stderr = process.stderr


def run(*command):
    """Returns the command's standard output, or raises ToolError."""
    process = subprocess.run([str(word) for word in command], capture_output=True, text=True, timeout=TIMEOUT_SECONDS)
    if process.returncode != 0:
        raise ToolError(process)
    return process.stdout


def differentiate(source, target):
    """Writes the global form of a model."""
    run("epl-opt", source, "--epl-differentiate", "-o", target)
    return Path(target)


def parallelize(source, target, options=""):
    """Writes the local form of a model."""
    run("epl-opt", source, f"--parallelize={options}" if options else "--parallelize", "--verify-each", "-o", target)
    return Path(target)


def translate(source, target, *flags):
    """Makes an executable from the local form: for the CPU, unless TEST_TARGET names another target."""
    run("epl-translate", source, f"--target={os.environ.get('TEST_TARGET', 'cpu')}", *flags, "-o", target)
    return Path(target)


def build(source, target, options=""):
    """Makes an executable from the source form, leaving the local form beside it."""
    return translate(parallelize(source, f"{target}.local.mlir", options), target)


def as_file(tensors, path):
    """A safetensors file: `tensors` itself if it is a path, or else `path`, with the dict of arrays written to it."""
    if not isinstance(tensors, dict):
        return Path(tensors)
    save_file({name: array.copy(order="C") for name, array in tensors.items()}, path)
    return Path(path)


def read_log(path, event=None):
    """The records of a JSON Lines log, or those of one event."""
    records = [json.loads(line) for line in Path(path).read_text().splitlines()]
    return [record for record in records if event in (None, record["event"])]


def execute(executable, command, weights, data, *flags):
    """Runs a command of an executable and returns its log. Files go beside the executable."""
    log = Path(f"{executable}.jsonl")
    log.unlink(missing_ok=True)
    if weights:
        flags += ("--weights", as_file(weights, f"{executable}.weights.safetensors"))
    run(executable, command, "--data", as_file(data, f"{executable}.data.safetensors"), "--log", log, *flags)
    return read_log(log)


def train(executable, weights, data, steps=1, seed=0, flags=()):
    """Trains on the data in file order. Returns the log's step records and the saved state."""
    saved = f"{executable}.saved.safetensors"
    flags = ("--steps", steps, "--seed", seed, "--no-shuffle", "--save", saved, *flags)
    log = execute(executable, "train", weights, data, *flags)
    return [record for record in log if record["event"] == "step"], load_file(saved)


def evaluate(executable, weights, data, flags=()):
    """Returns the log's one evaluation record."""
    [record] = [r for r in execute(executable, "evaluate", weights, data, *flags) if r["event"] == "evaluate"]
    return record
