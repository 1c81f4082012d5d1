"""No run destroys a file, saves spoiled state, or changes course in silence."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import onnx
import pytest
import torch
from onnx import helper, numpy_helper
from safetensors.torch import load_file, save_file

from jobs.tagger import BATCH, Project, Running, errors, finish, wait_until
from support import tools

ONE, TWO = "devices=1", "devices=2"


class Distance(torch.nn.Linear):
    """A row of zeros has a finite loss, but a gradient of NaN. A row of weight 0 is ignored."""

    def __init__(self, scale=1.0, length=1100):
        super().__init__(4, 2, bias=False)
        self.register_buffer("floor", torch.tensor([-torch.inf, 0]))
        self.register_buffer("table", torch.linspace(0, scale, length), persistent=False)
        self.register_buffer("calls", torch.zeros(()), persistent=False)

    def forward(self, x, weight):
        if self.training:
            self.calls += 1
        distances = super().forward(x).pow(2).sum(1).sqrt()
        loss = (distances * weight).mean() + 0 / weight.sum() + self.table.mean()
        return {"loss": loss, "calls": self.calls + 0, "table": self.table.mean()}


def rows(batches=4):
    x = torch.randn(batches * BATCH, 4, generator=torch.Generator().manual_seed(0))
    return {"x": x, "weight": torch.ones(len(x))}


@pytest.fixture(scope="module")
def distance(tmp_path_factory):
    return Project(tmp_path_factory.mktemp("distance"), Distance, rows())


@pytest.mark.parametrize("layout", [ONE, "devices=2 zero.level=v2"])
def test_spoiled_state_is_never_saved(distance, layout):
    data = rows()
    data["x"][-1] = 0
    save_file(data, "data")
    flags = ("--data", "data", "--no-shuffle")
    Path("out").write_text("earlier")
    [error] = errors(distance.run(layout, "train", *flags, "--save", "out", status=1))
    assert "'weight' is not finite after step 4, so nothing was saved" in error
    assert Path("out").read_text() == "earlier"
    flags += ("--checkpoint-dir", "saved", "--checkpoint-every", 2, "--keep", 1)
    assert "so nothing more was saved" in distance.run(layout, "train", *flags, status=1)
    assert os.listdir("saved") == ["step-000000002"]


def test_a_batch_without_labels_is_passed_over(distance):
    data = rows()
    data["weight"][BATCH : 2 * BATCH] = 0
    save_file(data, "data")
    said = distance.run(ONE, "train", "--data", "data", "--no-shuffle", "--log", "log", "--save", "out")
    assert "the loss of step 2 is not a number" in said
    assert [record["loss"] is None for record in tools.read_log("log")] == [False, True, False, False]
    assert load_file("out")["weight"].isfinite().all()
    assert load_file("out")["floor"].tolist() == [-torch.inf, 0]
    save_file(data | {"weight": 0 * data["weight"]}, "data")
    assert "in 100 steps in a row" in distance.run(ONE, "train", "--data", "data", "--steps", 200, status=1)


def test_no_output_replaces_another_file(distance):
    for name, source in (("data", distance.data), ("weights", distance.weights), ("model", distance.executable(ONE))):
        shutil.copy(source, name)
    os.link("data", "linked")
    os.symlink("new", "dangling")
    before = {name: Path(name).read_bytes() for name in ("data", "weights", "model")}
    for flags, message in [
        ("--trace linked", "--trace would overwrite 'data', the file of --data"),
        ("--trace weights", "the file of --weights"),
        ("--trace ./new --save new", "the file of --save"),
        ("--trace new --log dangling", "the file of --trace"),
        ("--save model", "'model', this executable"),
        ("--save weights", "and lose its 'calls', 'table'"),
        ("--checkpoint-dir saved --log saved/step-000000001/log", "into a checkpoint"),
    ]:
        assert message in finish(["./model", "train", "--data", "data", "--weights", "weights", *flags.split()], 1)
    assert before == {name: Path(name).read_bytes() for name in before}
    shutil.copy(distance.folder / "model.mlir", "source")
    assert "would overwrite the input" in finish(["epl-translate", "source", "--report=text", "-o", "./source"], 1)


def test_an_import_replaces_only_its_own_weights():
    def imported(value, model, *flags, status=0):
        weight = numpy_helper.from_array(torch.full((1, 2), value).numpy(), "k")
        ends = [[helper.make_tensor_value_info(name, 1, [4, size])] for name, size in (("x", 1), ("y", 2))]
        graph = helper.make_graph([helper.make_node("MatMul", ["x", "k"], ["y"])], "net", *ends, [weight])
        onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), "net.onnx")
        return finish(["epl-translate", "--import-onnx", "net.onnx", "-o", model, *flags], status)

    imported(1.0, "first.mlir")
    imported(2.0, "first.mlir")
    assert "holds other weights" in imported(3.0, "second.mlir", status=1)
    assert load_file("weights.safetensors")["k"].tolist() == [[2, 2]]
    save_file({"k": torch.zeros(1, 2)}, "weights.safetensors")
    assert "holds other weights" in imported(2.0, "first.mlir", status=1)
    assert "need three files" in imported(2.0, "third.mlir", "--weights-output=./third.mlir", status=1)
    imported(3.0, "second.mlir", "--weights-output=weights.safetensors")
    assert load_file("weights.safetensors")["k"].tolist() == [[3, 3]]


def test_a_resume_says_what_changed(tagger):
    def changes(steps, *flags, layout=ONE):
        said = tagger.run(layout, "train", "--checkpoint-dir", "saved", "--steps", steps, *flags)
        return [line.partition("since the checkpoint, ")[2] for line in said.splitlines() if "since the" in line]

    assert changes(1, "--learning-rate", 1e-5) == []
    assert changes(2) == ["the learning rate has changed from 1e-05 to 0.05"]
    assert changes(3) == []
    save_file({name: column.flip(0) for name, column in tagger.columns.items()}, "reversed")
    assert changes(4, "--data", "reversed") == ["the data has changed"]
    assert changes(5, "--lr-schedule", "linear", layout=TWO) == [
        "the learning-rate schedule has changed from constant to linear (to 0 in 5 steps)",
        "the data has changed",
        "the executable has changed",
    ]


def test_a_new_export_changes_constants_but_no_running_value(distance, tmp_path):
    def step(project, number, *flags):
        flags += ("--checkpoint-dir", "saved", "--eval-data", project.data, "--log", "log")
        said = project.run(ONE, "train", "--steps", number, *flags)
        record = tools.read_log("log", "evaluate")[-1]
        return round(record["table"], 3), record["calls"], "come from --weights: 'table'\n" in said

    assert step(distance, 1) == (0.5, 1, False)
    assert step(distance, 2, "--weights", "removed") == (0.5, 2, False)
    save_file(load_file(distance.weights) | {"table": torch.full((1100,), 7.0)}, "changed")
    assert step(distance, 3, "--weights", "changed") == (7, 3, True)
    assert step(distance, 4, "--weights", "changed") == (7, 4, False)
    assert step(Project(tmp_path / "longer", lambda: Distance(4.0, 1200), rows()), 5) == (2, 5, True)


def test_the_folder_of_one_step_is_read_but_not_trained_in(tagger):
    flags = ("--checkpoint-dir", "saved", "--checkpoint-every", 2, "--eval-data", tagger.data, "--eval-every", 2)
    tagger.run(ONE, "train", "--steps", 4, *flags, "--log", "log")
    shutil.copytree("saved/step-000000002", "best")
    for folder in ("saved/step-000000002/", "best"):
        tagger.run(ONE, "evaluate", "--checkpoint-dir", folder, "--log", "one")
        assert tools.read_log("one")[-1] == tools.read_log("log", "evaluate")[0]
    for folder in ("best", "saved/step-000000002", "saved/step-000000003/"):
        assert "is the folder of one checkpoint" in tagger.run(ONE, "train", "--checkpoint-dir", folder, status=1)
    assert sorted(os.listdir("saved")) == ["step-000000002", "step-000000004"]


def test_a_torn_record_is_removed_but_no_other_text(tagger):
    flags = ("--checkpoint-dir", "saved", "--log", "log")
    tagger.run(ONE, "train", "--steps", 2, *flags)
    Path("log").write_bytes(Path("log").read_bytes()[:-9])
    tagger.run(ONE, "train", "--steps", 3, *flags)
    assert [record["event"] for record in tools.read_log("log")] == ["step", "step", "resume", "step", "checkpoint"]
    Path("log").write_text("my remark")
    tagger.run(ONE, "train", "--steps", 3, *flags)
    remark, record = Path("log").read_text().splitlines()
    assert (remark, json.loads(record)) == ("my remark", {"event": "resume", "step": 3})


def test_evaluation_beside_a_job_that_keeps_one_checkpoint(tagger):
    with Running(tagger.command(ONE, "train", "--checkpoint-dir", "saved", "--checkpoint-every", 1, "--keep", 1)):
        wait_until(lambda: list(Path("saved").glob("step-*")))
        for _ in range(60):
            done = subprocess.run(tagger.command(ONE, "evaluate", "--checkpoint-dir", "saved"), capture_output=True)
            assert done.returncode == 0, done.stderr
            assert b"damaged" not in done.stderr
