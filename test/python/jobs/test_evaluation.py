"""Evaluation over all examples, metrics, collections, schedules and event files."""

import copy
import math

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from sklearn import metrics
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.nn import functional
from torch.optim import lr_scheduler

import epl
from jobs.tagger import BATCH, EXAMPLES, Project, Tagger, examples
from support import tools

ONE, THREE = "devices=1", "devices=3"
PIPELINE = "devices=4 pipeline.num_stages=2 pipeline.num_micro_batch=3 batch_norm.statistics=local"


class Judged(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.body = torch.nn.Sequential(torch.nn.Linear(4, 9), torch.nn.BatchNorm1d(9), torch.nn.Dropout(0.5))
        self.head = torch.nn.Linear(9, 3)
        self.body[1].running_mean.normal_(0, 0.1)
        self.head.bias.data.zero_()

    def forward(self, x, label, number):
        scores = self.head(self.body(x))
        each = functional.cross_entropy(scores, label, reduction="none")
        # Rounded, for ties.
        score = ((scores[:, 1] - scores[:, 0]) * 4).round()
        is_one = torch.where(label < 0, label, (label == 1).long())
        epl.metrics.accuracy(scores.argmax(1), label)
        epl.metrics.auc(score, is_one)
        for metric in (epl.metrics.precision, epl.metrics.recall, epl.metrics.f1):
            metric(score > 0, is_one)
            metric(scores.argmax(1), label, name=f"macro_{metric.__name__}", average="macro")
        for key in epl.GraphKeys:
            epl.add_to_collection(number + 0 * scores[:, 0], key)
        epl.add_to_collection(x.mean(), epl.GraphKeys.GLOBAL_CONCAT_OBJECTS, name="batch_means")
        return {
            "loss": functional.cross_entropy(scores, label) + 0.01 * self.head.weight.square().sum(),
            "scores": scores,
            "root": each.square().mean().sqrt(),
            "worst": each.max(),
            "right": (scores.argmax(1) == label).sum(),
            "by_length": each.sum() / len(each),
            "guarded": each.sum() / (label == 2).sum().clamp(min=1),
        }


@pytest.fixture(scope="module")
def judged(tmp_path_factory):
    generator = torch.Generator().manual_seed(2)
    label = torch.randint(3, (EXAMPLES,), generator=generator)
    label[30:45] = -100
    data = {"x": torch.randn(EXAMPLES, 4, generator=generator), "label": label, "number": torch.arange(EXAMPLES)}
    return Project(tmp_path_factory.mktemp("judged"), Judged, data)


def in_pytorch(project, columns=None):
    with torch.no_grad():
        return copy.deepcopy(project.model).eval()(**(columns or project.columns))


@pytest.mark.parametrize("uncounted", [False, True])
def test_a_mean_over_tokens_is_that_of_all_examples(tagger, uncounted):
    columns = examples()
    if uncounted:
        columns["tags"][BATCH : 2 * BATCH] = -100
    save_file(columns, "data")
    tagger.run(THREE, "evaluate", "--data", "data", "--log", "log")
    loss = pytest.approx(in_pytorch(tagger, columns)["loss"].item(), rel=1e-6)
    assert tools.read_log("log") == [{"event": "evaluate", "step": 0, "examples": 61, "loss": loss}]


@pytest.mark.parametrize(("layout", "replicas"), [(THREE, 3), (PIPELINE, 2)])
def test_outputs_metrics_and_collections(judged, layout, replicas):
    judged.run(layout, "evaluate", "--log", "log")
    [record] = tools.read_log("log")
    outputs = in_pytorch(judged)
    counted = judged.columns["label"] >= 0
    scores, label = outputs.pop("scores")[counted], judged.columns["label"][counted]
    score = ((scores[:, 1] - scores[:, 0]) * 4).round()
    expected = {name: value.item() for name, value in outputs.items()}
    expected["accuracy"] = metrics.accuracy_score(label, scores.argmax(1))
    expected["auc"] = metrics.roc_auc_score(label == 1, score)
    for name in ("precision", "recall", "f1"):
        reference = getattr(metrics, f"{name}_score")
        expected[name] = reference(label == 1, score > 0)
        expected[f"macro_{name}"] = reference(label, scores.argmax(1), average="macro", zero_division=0)
        assert 0 < expected[name] < 1
    assert {name: record[name] for name in expected} == pytest.approx(expected, rel=1e-5)
    assert record["batch_means"] == pytest.approx([x.mean().item() for x in judged.columns["x"].split(BATCH)], rel=1e-4)

    def check_collections(record, numbers):
        for scope, values in (("global", numbers), ("local", [n for n in numbers if n % BATCH < BATCH // replicas])):
            assert record[f"{scope}_concat_0"] == values
            assert record[f"{scope}_sum_0"] == sum(values)
            assert record[f"{scope}_mean_0"] == pytest.approx(np.mean(values))

    check_collections(record, list(range(EXAMPLES)))
    judged.run(layout, "train", "--no-shuffle", "--log", "log")
    check_collections(tools.read_log("log")[1], list(range(BATCH, 2 * BATCH)))

    judged.run(layout, "predict", "--output", "out")
    torch.testing.assert_close(load_file("out"), {"scores": in_pytorch(judged)["scores"]})


def test_each_example_is_used_once_however_the_files_divide(judged):
    for part, (start, stop) in enumerate([(0, 1), (1, 1), (1, 43), (43, 48)]):
        np.savez(f"part{part}", **{name: column[start:stop].numpy() for name, column in judged.columns.items()})
    orders = []
    for layout in (THREE, PIPELINE):
        judged.run(layout, "train", "--data", "part*.npz", "--epochs", 2, "--log", "log")
        orders.append([number for record in tools.read_log("log") for number in record["global_concat_0"]])
    first, second = orders[0][:48], orders[0][48:]
    assert orders[0] == orders[1]
    assert sorted(first) == sorted(second) == list(range(48))
    assert first not in (second, sorted(first))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: epl.add_to_collection(x, "mean"), "one of epl.GraphKeys"),
        (lambda x: epl.add_to_collection(x, epl.GraphKeys.GLOBAL_SUM_OBJECTS, "loss"), "names both an output"),
        (lambda x: epl.add_to_collection(x[0], epl.GraphKeys.LOCAL_CONCAT_OBJECTS), "needs a row for each"),
        (lambda x: epl.metrics.accuracy(x, x.long()), "takes predicted classes"),
        (lambda x: epl.metrics.auc(x, x[:, 0]), "take one class's scores"),
        (lambda x: epl.metrics.f1(x > 0, x > 0, average="micro"), "'binary' or 'macro'"),
        (lambda x: [epl.metrics.f1(x > 0, x > 0) for _ in range(2)], "'f1' is logged twice"),
    ],
)
def test_misuse_is_refused(tmp_path, call, message):
    class Misused(Tagger):
        def forward(self, x, tags):
            call(x)
            return super().forward(x, tags)

    with pytest.raises(epl.ExportError, match=message):
        Project(tmp_path, Misused)


def warm_cosine(optimizer):
    parts = [lr_scheduler.LinearLR(optimizer, 0.1, total_iters=5), lr_scheduler.CosineAnnealingLR(optimizer, 20)]
    return lr_scheduler.SequentialLR(optimizer, parts, [5])


def test_a_scheduler_gives_pytorchs_rates_and_weights(tmp_path):
    def make():
        model = Tagger()
        model.dropout.p = 0
        return model

    project = Project(tmp_path, make, make_scheduler=warm_cosine)
    project.run(ONE, "train", "--steps", 30, "--no-shuffle", "--log", "log", "--save", "out")
    optimizer = torch.optim.SGD(project.model.parameters(), 0.05, momentum=0.9)
    scheduler = warm_cosine(optimizer)
    for step, record in enumerate(tools.read_log("log")):
        assert record["learning_rate"] == pytest.approx(scheduler.get_last_lr()[0], rel=1e-6)
        optimizer.zero_grad()
        project.model(**{name: rows.split(BATCH)[step % 2] for name, rows in project.columns.items()})[
            "loss"
        ].backward()
        optimizer.step()
        scheduler.step()
    torch.testing.assert_close(load_file("out"), dict(project.model.state_dict()))
    assert "schedule ends at step" in project.run(ONE, "train", "--steps", 10**9, status=1)


@pytest.mark.parametrize(
    "make",
    [
        lambda optimizer: lr_scheduler.LambdaLR(optimizer, [lambda k: min(k / 100, 1), lambda k: 0.999**k]),
        lambda optimizer: lr_scheduler.StepLR(optimizer, 700, 0.5),
        lambda optimizer: lr_scheduler.OneCycleLR(optimizer, [1, 2], 3000, cycle_momentum=False),
    ],
)
def test_recorded_schedules_follow_their_schedulers(make):
    from epl.pytorch.optimizers.schedules import read_schedules

    optimizer = torch.optim.SGD([{"params": [torch.zeros(1)], "lr": rate} for rate in (0.1, 0.2)])
    scheduler = make(optimizer)
    schedules = read_schedules(scheduler, optimizer, 3000)
    rates = [scheduler.get_last_lr()]
    for _ in range(2999):
        optimizer.step()
        scheduler.step()
        rates.append(scheduler.get_last_lr())
    for schedule, expected in zip(schedules, np.transpose(rates), strict=True):
        steps, factors = zip(*schedule.all_corners().items(), strict=True)
        np.testing.assert_allclose(schedule.base * np.interp(range(1, 3001), steps, factors), expected, rtol=2e-7)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lr_scheduler.ReduceLROnPlateau, "depends on results"),
        (lambda optimizer: lr_scheduler.LambdaLR(optimizer, lambda k: [1, 1][k]), "fails at step 3"),
        (lambda optimizer: "cosine", "not a str"),
    ],
)
def test_what_is_no_schedule_is_refused(tmp_path, make, message):
    with pytest.raises(epl.ExportError, match=message):
        Project(tmp_path, make_scheduler=make)


def test_a_lambda_that_falls_below_zero_ends_there(tmp_path):
    project = Project(tmp_path, make_scheduler=lambda optimizer: lr_scheduler.LambdaLR(optimizer, lambda k: 1 - k / 8))
    assert "schedule ends at step 9" in project.run(ONE, "train", "--steps", 10, status=1)


@pytest.mark.parametrize(
    ("flags", "factors"),
    [
        (("--warmup-steps", 4), [0, 0.25, 0.5, 0.75, 1, 1]),
        (("--lr-schedule", "linear", "--warmup-steps", 2), [0, 0.5, 1, 0.75, 0.5, 0.25]),
        (("--lr-schedule", "cosine"), [(1 + math.cos(math.pi * k / 6)) / 2 for k in range(6)]),
        (("--lr-schedule", "linear", "--decay-steps", 2, "--decay-factor", 0.5), [1, 0.75, 0.5, 0.5, 0.5, 0.5]),
        (("--lr-schedule", "step", "--decay-steps", 2), [1, 1, 0.1, 0.1, 0.01, 0.01]),
    ],
)
def test_schedules_from_flags(tagger, flags, factors):
    tagger.run(ONE, "train", "--steps", 6, "--learning-rate", 0.5, "--log", "log", *flags)
    assert [2 * record["learning_rate"] for record in tools.read_log("log")] == pytest.approx(factors)


def test_tensorboard_reads_a_resumed_run(tagger):
    flags = ("--tensorboard", "board", "--checkpoint-dir", "saved", "--checkpoint-every", 3, "--eval-data", tagger.data)
    tagger.run(THREE, "train", "--steps", 5, *flags, "--log", "log")
    # Steps 4 and 5 are then run twice.
    tools.run("rm", "-r", "saved/step-000000005")
    tagger.run(ONE, "train", "--steps", 7, *flags, "--log", "log")
    board = EventAccumulator("board").Reload()
    losses = {record["step"]: np.float32(record["loss"]) for record in tools.read_log("log", "step")}
    assert [(event.step, event.value) for event in board.Scalars("train/loss")] == list(losses.items())
    assert [event.step for event in board.Scalars("evaluate/loss")] == [7]
    assert board.Scalars("train/learning_rate")[0].value == np.float32(0.05)


def test_part_of_a_pretrained_file(tagger):
    start = load_file(tagger.weights)
    save_file({"net.first.bias": torch.ones(10), "net.last.bias": torch.ones(2), "pool": torch.ones(1)}, "pretrained")
    flags = ("--rename-weights", "net.=", "--steps", 0, "--save", "out", "--weights", "pretrained")
    assert "has shape [2], but the model needs [7]" in tagger.run(ONE, "train", *flags, tagger.weights, status=1)
    assert "--weights PRETRAINED EXPORTED" in tagger.run(ONE, "train", *flags, "--partial-weights", status=1)
    said = tagger.run(THREE, "train", *flags, tagger.weights, "--partial-weights")
    assert "note: loaded from 'pretrained' (1): 'first.bias'\n" in said
    assert f"note: loaded from '{tagger.weights}' (5): 'first.weight', " in said
    assert "note: initialised (0)\n" in said
    assert "note: ignored in 'pretrained' (2): 'net.last.bias', 'pool'\n" in said
    torch.testing.assert_close(load_file("out"), start | {"first.bias": torch.ones(10)})
