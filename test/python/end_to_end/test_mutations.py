"""The tools accept or refuse damaged IR, and never crash or hang on it."""

import random
import re
import subprocess
from pathlib import Path

import pytest

from support import tools

ROOT = Path(__file__).parents[3]
SOURCES = [ROOT / "examples" / "mlp.mlir", ROOT / "test/python/formats/v1/every_operation/model.mlir"]
PIPELINED_AND_SPLIT = ROOT / "test/lit/Inputs/wide-head.mlir", "--parallelize=pipeline.num_micro_batch=2"
PASSES = re.findall(r'EPL_Pass<"([\w-]+)">', (ROOT / "dialects" / "Passes.td").read_text())
STAGES = {
    "source": [],
    "configured": ["--epl-configure"],
    "global": ["--epl-configure", "--epl-differentiate", "--nn-decompose=before=layouts"],
    "placed": ["--epl-configure", "--epl-differentiate", "--nn-decompose=before=layouts", "--epl-propagate-layouts"],
    "local": ["--parallelize"],
    "exec": ["--parallelize", "--nn-decompose", "--epl-lower-to-exec"],
}
TOKENS = [r"%\w+(?:#\d+)?", r"tensor<[^>]*>", r"(?:nn|epl|exec)\.\w+", r"@[\w.]+", r'"[^"]*"', r"\b[a-z_]+\b"]
NUMBERS = ["0", "1", "2", "3", "-1", "4294967296", "281474976710656", "9223372036854775807"]
TIMEOUT_SECONDS = 60


def mutate(text, rng):
    kind = rng.randrange(10)
    if kind == 0:
        return text[: rng.randrange(len(text))]
    if kind <= 2:
        lines = text.splitlines(keepends=True)
        line = lines.pop(rng.randrange(len(lines)))
        if kind == 2:
            lines.insert(rng.randrange(len(lines)), line)
        return "".join(lines)
    pattern = r"(?<![%\w.])\d+|(?<=x)\d+" if kind <= 5 else rng.choice(TOKENS)
    tokens = list(re.finditer(pattern, text))
    if not tokens:
        return text
    old = rng.choice(tokens)
    new = rng.choice(NUMBERS) if kind <= 5 else rng.choice(tokens)[0]
    # Changing a size or type everywhere gets past the verifier.
    if rng.randrange(3) == 0:
        return re.sub(pattern, lambda each: new if each[0] == old[0] else each[0], text)
    return text[: old.start()] + new + text[old.end() :]


def output_of(text, *command):
    """None if the tool refuses the text in a proper way."""
    process = subprocess.run(command, input=text, capture_output=True, text=True, timeout=TIMEOUT_SECONDS)
    problem = f"{' '.join(command)} exited with {process.returncode}:\n{process.stderr[:2000]}\non:\n{text}"
    assert process.returncode in (0, 1), problem
    assert (process.returncode == 1) == ("error" in process.stderr), problem
    return process.stdout if process.returncode == 0 else None


def compiles(text, stage):
    if stage == "source":
        text = output_of(text, "epl-opt", "--parallelize")
    return text is not None and output_of(text, "epl-translate", "--target=cpu", "--emit=manifest") is not None


@pytest.mark.parametrize("stage", ["source", "local"])
@pytest.mark.parametrize("source", SOURCES, ids=["mlp", "every_operation"])
def test_mutated_models(source, stage):
    text, rng = tools.run("epl-opt", source, *STAGES[stage]), random.Random(0)
    outcomes = {compiles(mutate(text, rng), stage) for _ in range(20)}
    assert outcomes == {True, False}


def test_mutated_stages():
    text, rng = tools.run("epl-opt", *PIPELINED_AND_SPLIT), random.Random(0)
    outcomes = {compiles(mutate(text, rng), "local") for _ in range(40)}
    assert outcomes == {True, False}


@pytest.mark.parametrize("stage", STAGES)
def test_each_pass_alone_on_each_form(stage):
    text = tools.run("epl-opt", SOURCES[1], *STAGES[stage])
    accepted = [name for name in PASSES if output_of(text, "epl-opt", f"--{name}") is not None]
    assert 0 < len(accepted) < len(PASSES)
