"""`epl.compile` and its trainer, against PyTorch."""

import copy
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch.utils.data import DataLoader, TensorDataset

import epl
from epl.trainer import programs

BATCH = 8


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        nn = torch.nn
        self.layers = nn.Sequential(nn.Linear(4, 6), nn.LayerNorm(6), nn.Tanh(), nn.Linear(6, 3))
        self.register_buffer("calls", torch.zeros((), dtype=torch.int16))
        # Too large for the IR, and no part of the state.
        self.register_buffer("offsets", torch.randn(2000), persistent=False)

    def forward(self, x, label):
        if self.training:
            self.calls += 1
        logits = self.layers(x + self.offsets[:4])
        return {"loss": F.cross_entropy(logits, label), "logits": logits, "best": logits.argmax(1)}


def sgd(model):
    return torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)


def examples(count):
    generator = torch.Generator().manual_seed(count)
    return {"x": torch.randn(count, 4, generator=generator), "label": torch.randint(3, (count,), generator=generator)}


def loader(count):
    return DataLoader(TensorDataset(*examples(count).values()), BATCH)


@pytest.fixture(scope="module")
def make(tmp_path_factory):
    cache = tmp_path_factory.mktemp("cache")

    def make(config=None, **options):
        torch.manual_seed(0)
        epl.init(config)
        model = Net()
        return model, epl.compile(model, examples(BATCH), sgd(model), **{"cache": cache} | options)

    return make


@pytest.mark.parametrize("config", [{}, {"devices": 4, "pipeline.num_stages": 2, "zero.level": "v1"}], ids=str)
def test_calls_continue_each_other_as_in_pytorch(make, config):
    model, trainer = make(config)
    twin = copy.deepcopy(model)
    optimizer, losses = sgd(twin), []
    batches = list(loader(3 * BATCH))
    for x, label in [*batches, *batches[:2], *batches]:
        optimizer.zero_grad()
        losses.append(twin(x, label)["loss"])
        losses[-1].backward()
        optimizer.step()

    records = trainer.train(loader(3 * BATCH), steps=5) + trainer.train(iter(batches))
    assert [record["step"] for record in records] == list(range(1, 9))
    assert [record["loss"] for record in records] == pytest.approx([loss.item() for loss in losses], rel=1e-5)
    test = examples(19)
    expected = twin.eval()(**test)
    metrics = trainer.evaluate(loader(19))
    assert (metrics["examples"], metrics["loss"]) == (19, pytest.approx(expected.pop("loss").item(), rel=1e-5))
    torch.testing.assert_close(trainer.predict({"x": test["x"].double().numpy()}), expected)
    assert model.calls == 0
    torch.testing.assert_close(dict(trainer.state_dict()), dict(twin.state_dict()))


def test_an_endless_source_is_read_no_further_than_needed(make):
    trainer, taken = make()[1], []

    def endless():
        while True:
            taken.append(len(trainer.history))
            yield examples(BATCH)

    trainer.train(endless(), steps=20)
    assert len(taken) == 20
    assert taken[-1] >= 17, "steps must end while the source is being read"


def test_before_any_training(make):
    model, trainer = make()
    assert trainer.evaluate(examples(5))["loss"] == pytest.approx(model.eval()(**examples(5))["loss"].item())
    torch.testing.assert_close(dict(trainer.state_dict()), dict(model.state_dict()))
    assert trainer.report()["mesh"]["data"] == 1
    trainer.close()
    with pytest.raises(epl.Error, match="closed"):
        trainer.evaluate(examples(5))


def test_a_short_last_batch_is_left_out_with_a_warning(make, capsys, monkeypatch):
    trainer = make()[1]
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    with pytest.warns(UserWarning, match="leaves out its last 3 examples"):
        assert len(trainer.train(loader(2 * BATCH + 3), epochs=2)) == 4
    assert f"] step 4/6  loss {trainer.history[-1]['loss']:#.4g}" in capsys.readouterr().err.split("\r")[-1]


def test_another_trainer_resumes_from_the_checkpoint_folder(make, tmp_path):
    unbroken = make()[1].train([examples(BATCH)], steps=3)
    make(checkpoint_dir=tmp_path)[1].train([examples(BATCH)], steps=2)
    [record] = make(checkpoint_dir=tmp_path)[1].train([examples(BATCH)])
    assert (record["step"], record["loss"]) == (3, unbroken[2]["loss"])


GOOD = examples(BATCH)
BAD_DATA = {
    r"cannot take batch 2, which has 'x' of shape \(8, 5\), where": [GOOD, GOOD | {"x": torch.ones(8, 5)}],
    "batch 2 has 'label' of shape .* another number of dimensions": [GOOD, GOOD | {"label": torch.ones(8, 3)}],
    "'x' of batch 2 has rows of different lengths": [GOOD, GOOD | {"x": [[1.0]] * 7 + [[]]}],
    "'x' of batch 2 is empty": [GOOD, examples(0)],
    "batch 2 lacks the column 'label'": [GOOD, {"x": GOOD["x"]}],
    "columns of batch 2 differ in their number of rows": [GOOD, GOOD | {"x": torch.ones(7, 4)}],
    "'label' of batch 2 holds 0.5, but the model was compiled for int64": [GOOD, GOOD | {"label": [0.5] * 8}],
    "'label' of batch 2 must be a tensor of numbers": [GOOD, GOOD | {"label": ["cat"] * 8}],
    "batch 2 must be a dict": [GOOD, GOOD["x"]],
    "the data ran out after 1 steps": iter([GOOD]),
}


@pytest.fixture(scope="module")
def shared(make):
    return make()[1]


@pytest.mark.parametrize("words", BAD_DATA)
def test_bad_data_names_the_line_and_keeps_the_steps_before_it(shared, words):
    before = len(shared.history)
    with pytest.raises(epl.DataError, match=rf"test_trainer\.py:\d+:1: .*{words}"):
        shared.train(BAD_DATA[words], steps=3)
    assert [record["step"] for record in shared.history[before:]] == [before + 1]


def test_an_error_in_the_ranks_names_the_models_line_and_they_start_again(make):
    trainer = make(devices=2)[1]
    trainer.train([GOOD], steps=2)
    lost = trainer.step(GOOD)
    with pytest.raises(epl.RunError, match=r"(?s)(?=.*label 7)(?=.*test_trainer\.py:\d+).*now that of step 2"):
        trainer.train([GOOD | {"label": torch.full((BATCH,), 7)}], steps=1000)
    assert trainer.step(GOOD)["loss"] == lost["loss"]
    assert [record["step"] for record in trainer.history] == [1, 2, 3]


def test_the_planner_needs_a_spec_for_gpus(make):
    with pytest.raises(epl.ConfigError, match=r"set cluster\.spec"):
        make({"auto.auto_parallel": True}, target="cuda")


def test_a_compile_error_is_an_exception(make):
    with pytest.raises(epl.CompileError, match=r"test_trainer\.py:\d+:\d+: error: a batch of 8 cannot be divided"):
        make(devices=3)


def test_the_cache_serves_only_the_same_program(make, monkeypatch, tmp_path):
    calls, run_tool = [], programs.run_tool
    monkeypatch.setattr(programs, "run_tool", lambda name, *rest: calls.append(name) or run_tool(name, *rest))
    monkeypatch.setattr(programs, "MAX_CACHED", 1)
    for variable, compiles in (("1", True), ("1", False), ("2", True)):
        monkeypatch.setenv("EPL_PIPELINE_NUM_MICRO_BATCH", variable)
        calls.clear()
        assert len(make(cache=tmp_path)[1].train([GOOD])) == 1
        assert bool(calls) == compiles
    assert len(list(tmp_path.iterdir())) == 1


def processes_of(executable):
    return [
        entry
        for entry in Path("/proc").glob("[0-9]*/exe")
        if os.path.exists(entry) and os.path.realpath(entry) == os.path.realpath(executable)
    ]


def test_ctrl_c_keeps_the_state_and_closing_ends_the_ranks(make):
    trainer = make(devices=2)[1]
    executable = trainer.executable

    def interrupted():
        yield from [GOOD] * 4
        assert len(processes_of(executable)) >= 2
        signal.raise_signal(signal.SIGINT)

    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            trainer.train(interrupted())
    finally:
        signal.signal(signal.SIGINT, handler)
    assert len(trainer.history) == trainer.state_dict()["calls"] == 4
    running = processes_of(executable)
    trainer.close()
    assert not any(map(os.path.lexists, running))


def test_the_executable_needs_someone_behind_the_stream(shared, tmp_path):
    command = [shared.executable, "train", "--stream", tmp_path / "nobody", "--weights"]
    result = subprocess.run([*command, shared.executable.with_name("weights.safetensors")], capture_output=True)
    assert (result.returncode, b"cannot connect to" in result.stderr) == (1, True)
    result = subprocess.run([*command[:-1], "--epochs", "2"], capture_output=True)
    assert b"--stream does not go with --epochs" in result.stderr


def test_a_schedule_goes_on_across_calls():
    epl.init()
    model = Net()
    optimizer = sgd(model)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 2, 0.5)
    with epl.compile(model, GOOD, optimizer, lr_scheduler=scheduler, schedule_steps=8, cache=False) as trainer:
        rates = [record["learning_rate"] for _ in range(2) for record in trainer.train([GOOD], steps=3)]
        with pytest.raises(epl.RunError, match="recorded for 8 steps; compile with a larger schedule_steps"):
            trainer.train([GOOD], steps=3)
        assert trainer.step_count == 8
    assert rates == pytest.approx([0.1, 0.1, 0.05, 0.05, 0.025, 0.025])


def test_the_docs_example_learns(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    epl.init()
    page, names = (Path(__file__).parents[3] / "docs/trainer.md").read_text(), {}
    exec(page.partition("```python\n")[2].partition("```")[0], names)
    assert names["metrics"]["loss"] < 0.3
    torch.testing.assert_close(names["model"](**names["batch"])["logits"], names["logits"][:64])
