"""Each kind of bad input, through the real tools: a message, a clean exit and nothing left behind."""

import contextlib
import re
import subprocess
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

import epl
from end_to_end.exported import Exported, sgd
from end_to_end.models import BATCH
from support.tools import TIMEOUT_SECONDS

LAST_RANKS_ROW = 2 * BATCH - 1  # In the second step.


class Tagger(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table = torch.nn.Embedding(11, 4)
        self.dense = torch.nn.Linear(4, 5)

    def forward(self, ids, x, labels):
        return F.cross_entropy(self.dense(self.table(ids) + x), labels)

    @staticmethod
    def data(rows):
        return {"ids": torch.randint(11, (rows,)), "x": torch.randn(rows, 4), "labels": torch.randint(5, (rows,))}


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    return Exported(Tagger, tmp_path_factory.mktemp("tagger"))


def processes_that_name(path):
    found = []
    for command_line in Path("/proc").glob("[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            if bytes(path) in command_line.read_bytes():
                found.append(command_line.parent.name)
    return found


@pytest.fixture
def refusal(tmp_path):
    """Runs a command whose last flag takes its output file, and returns the one error."""

    def run(*command):
        folder = tmp_path / "results"
        folder.mkdir(exist_ok=True)
        output = folder / "earlier"
        output.write_text("kept")
        process = subprocess.run([*command, output], capture_output=True, text=True, timeout=TIMEOUT_SECONDS)
        assert process.returncode == 1, process.stderr
        assert not re.search("Stack dump|Traceback|MPI_ABORT|mpirun|prterun", process.stderr), process.stderr
        assert {file.name: file.read_text() for file in folder.iterdir()} == {"earlier": "kept"}
        assert processes_that_name(output) == []
        [error] = [line for line in process.stderr.splitlines() if "error" in line]
        return error

    return run


def test_malformed_ir(job, refusal, tmp_path):
    text = (job.folder / "model.mlir").read_text()
    broken = tmp_path / "broken.mlir"
    broken.write_text(text.replace("nn.contract", "nn.contact", 1))
    line = text[: text.index("nn.contract")].count("\n") + 1
    assert re.search(rf"broken.mlir:{line}:.*nn\.contact", refusal("epl-opt", broken, "--parallelize", "-o"))
    broken.write_text(text[: text.index("nn.contract")])
    assert f"broken.mlir:{line}:" in refusal("epl-translate", broken, "--target=cpu", "-o")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("devics=2", "unknown config key 'devics'; did you mean 'devices'?"),
        ("pipeline.strategy=PreferBackwards", "not 'PreferBackwards'; did you mean 'PreferBackward'?"),
        ("devices=4", "among 4 devices; a batch of 4 or 8 would do, as would any of devices=1, 2, 3, 6"),
    ],
)
def test_bad_options(job, refusal, options, message):
    assert message in refusal("epl-opt", job.folder / "model.mlir", f"--parallelize={options}", "-o")


def test_unsupported_operations_are_all_listed(tmp_path):
    class Special(Tagger):
        def forward(self, x):
            first = torch.i0(self.dense(x))
            return torch.erfinv(first).mean()

    model, line = Special(), Special.forward.__code__.co_firstlineno
    with pytest.raises(epl.ExportError) as raised:
        epl.export(model, {"x": torch.rand(BATCH, 4)}, sgd(model), tmp_path)
    assert re.search(rf"test_bad_input.py:{line + 1}:.*i0", str(raised.value))
    assert re.search(rf"test_bad_input.py:{line + 2}:.*erfinv", str(raised.value))
    assert list(tmp_path.iterdir()) == []


def train(job, ranks, data, weights=None):
    return job.executable(ranks), "train", "--no-shuffle", "--weights", weights or job.weights, "--data", data, "--save"


def test_truncated_files(job, refusal, tmp_path):
    data, cut = job.save(job.data), tmp_path / "cut.safetensors"
    cut.write_bytes(data.read_bytes()[:-5])
    assert re.search("cut.safetensors.*truncated", refusal(*train(job, 3, cut)))
    cut.write_bytes(job.weights.read_bytes()[:40])
    assert re.search("cut.safetensors.*truncated", refusal(*train(job, 3, data, cut)))


def test_missing_column(job, refusal):
    data = job.save({"ids": job.data["ids"], "x": job.data["x"]})
    assert re.search("data.safetensors.*'labels'", refusal(*train(job, 3, data)))


def test_misshapen_column(job, refusal):
    data = job.save({**job.data, "x": job.data["x"][:, :3]})
    assert re.search(r"data.safetensors.*'x'.*3\].*4\]", refusal(*train(job, 3, data)))


@pytest.mark.parametrize("ranks", [1, 3])
@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("labels", 5, r"test_bad_input.py:\d+.*label 5 .*\b5\b"),
        ("labels", -7, r"test_bad_input.py:\d+.*label -7 .*\b5\b"),
        ("ids", 2**40, rf"test_bad_input.py:\d+.* {2**40} .*\b11\b"),
        ("x", float("inf"), "(?=.*step 2).*loss"),
    ],
)
def test_one_bad_value_ends_the_whole_job(job, refusal, ranks, column, value, message):
    spoiled = job.data[column].clone()
    spoiled[LAST_RANKS_ROW] = value
    error = refusal(*train(job, ranks, job.save({**job.data, column: spoiled})))
    assert re.search(message, error), error
