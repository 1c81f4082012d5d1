"""The trainer between its steps: callbacks, evaluation, loading state, and jobs of several processes."""

import copy
import json
import socket
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F

import epl


class Net(torch.nn.Linear):
    def forward(self, x, label):
        return {"loss": F.cross_entropy(super().forward(x), label)}


def examples(seed, rows=4):
    generator = torch.Generator().manual_seed(seed)
    return {"x": torch.randn(rows, 5, generator=generator), "label": torch.randint(3, (rows,), generator=generator)}


BATCHES = [examples(seed) for seed in range(8)]


def pytorch_step(model, optimizer, batch):
    optimizer.zero_grad()
    loss = model(**batch)["loss"]
    loss.backward()
    optimizer.step()
    return loss.item()


@pytest.fixture(scope="module")
def make(tmp_path_factory):
    cache = tmp_path_factory.mktemp("cache")

    def make(config=None, **options):
        """The trainer and its optimizer, and twins of the model and the optimizer."""
        torch.manual_seed(0)
        epl.init(config)
        model = Net(5, 3)
        optimizer = torch.optim.Adam(model.parameters(), 0.1)
        trainer = epl.compile(model, BATCHES[0], optimizer, cache=cache, threads=1, **options)
        return trainer, optimizer, *copy.deepcopy((model, optimizer))

    return make


def test_callbacks_lower_the_rate_on_a_plateau_and_stop_early(make):
    trainer, optimizer, twin, other = make()
    held_out = examples(99, 7)
    ours, theirs = (
        torch.optim.lr_scheduler.ReduceLROnPlateau(each, "max", patience=0, threshold=10) for each in (optimizer, other)
    )
    callbacks = [
        lambda each: ("eval_loss" in each and ours.step(each["eval_loss"])) or None,
        lambda each: each["step"] < 5,
    ]
    records = trainer.train(BATCHES, eval_data=held_out, eval_every=2, callbacks=callbacks, progress=False)
    assert len(records) == 5
    records += trainer.train(BATCHES, steps=2, eval_data=held_out, progress=False)
    for step, (record, batch) in enumerate(zip(records, BATCHES[:7], strict=True), 1):
        assert record["loss"] == pytest.approx(pytorch_step(twin, other, batch), rel=1e-5)
        expected = twin(**held_out)["loss"].item()
        assert record.get("eval_loss") == (pytest.approx(expected, rel=1e-5) if step in (2, 4, 7) else None)
        if step in (2, 4):
            theirs.step(expected)
    assert records[-1]["learning_rate"] == pytest.approx(0.01)


def test_a_callback_that_raises_loses_no_step(make, tmp_path):
    trainer, _, twin, other = make(checkpoint_dir=tmp_path)
    with pytest.raises(ZeroDivisionError, match="a callback raised this after step 3"):
        trainer.train(BATCHES, callbacks=[lambda each: 1 / (3 - each["step"])], progress=False)
    # The first trainer is still up, as in a notebook whose cell is run again.
    [record] = make(checkpoint_dir=tmp_path)[0].train(BATCHES, steps=1, progress=False)
    assert record["loss"] == pytest.approx([pytorch_step(twin, other, each) for each in BATCHES[:4]][-1], rel=1e-5)


def test_single_steps_are_saved_on_closing(make, tmp_path):
    with make(checkpoint_dir=tmp_path)[0] as trainer:
        trainer.step(BATCHES[0])
    assert make(checkpoint_dir=tmp_path)[0].step_count == 1


def test_state_passes_to_pytorch_and_back(make):
    trainer, _, twin, other = make({"devices": 2, "zero.level": "v2"})
    reference, third = copy.deepcopy((twin, other))
    expected = [pytorch_step(reference, third, batch) for batch in BATCHES[:6]]
    got = [trainer.step(batch)["loss"] for batch in BATCHES[:2]]
    twin.load_state_dict(trainer.state_dict())
    other.load_state_dict(trainer.optimizer_state_dict())
    got += [pytorch_step(twin, other, batch) for batch in BATCHES[2:4]]
    trainer.load_state_dict(twin.state_dict())
    trainer.load_optimizer_state_dict(other.state_dict())
    got += [trainer.step(batch)["loss"] for batch in BATCHES[4:6]]
    assert got == pytest.approx(expected, rel=1e-5)

    before = trainer.state_dict()
    for state, words in [
        (before | {"bias": torch.zeros(4)}, r"'bias' has the shape \(4,\), but the model's has \(3,\)"),
        ({"bias": torch.zeros(3)}, "it lacks 'weight'"),
        (before | {"other": torch.zeros(3)}, "the model has no 'other'"),
    ]:
        with pytest.raises(epl.Error, match=words):
            trainer.load_state_dict(state)
    trainer.load_state_dict({"bias": torch.ones(3)}, strict=False)
    torch.testing.assert_close(trainer.state_dict(), before | {"bias": torch.ones(3)})


def test_hosts_start_the_ranks(make, tmp_path):
    trainer, _, twin, other = make(devices=2, hosts=["localhost:2"], checkpoint_dir=tmp_path)
    for batch in (BATCHES[0], examples(1, 6)):
        assert trainer.step(batch)["loss"] == pytest.approx(pytorch_step(twin, other, batch), rel=1e-5)
    assert trainer.executable.is_relative_to(tmp_path)


SCRIPT = """
import json, os, sys, torch, epl
from end_to_end.test_trainer_live import BATCHES, Net, examples
torch.manual_seed(0)
model, rank = Net(5, 3), int(os.environ["RANK"])
trainer = epl.compile(model, BATCHES[0], torch.optim.Adam(model.parameters(), 0.1), cache=False)
found = {"losses": [each["loss"] for each in trainer.train([BATCHES[0], examples(1, 6)])]}
if rank == 0:
    found["bias"] = trainer.state_dict()["bias"].tolist()
found["evaluated"] = trainer.evaluate(BATCHES[2])["loss"]
try:
    trainer.step(BATCHES[rank])
except epl.RunError as error:
    found["error"] = str(error)
with open(f"{sys.argv[1]}/{rank}.json", "w") as file:
    json.dump(found, file)
"""


def test_the_processes_of_torchrun_form_one_job(tmp_path, monkeypatch, request):
    (tmp_path / "script.py").write_text(SCRIPT)
    monkeypatch.setenv("PYTHONPATH", str(request.path.parents[1]), prepend=":")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    flags = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    subprocess.run(
        [sys.executable, "-m", "torch.distributed.run", *flags, tmp_path / "script.py", tmp_path], check=True
    )
    torch.manual_seed(0)
    model = Net(5, 3)
    optimizer = torch.optim.Adam(model.parameters(), 0.1)
    expected = [pytorch_step(model, optimizer, batch) for batch in (BATCHES[0], examples(1, 6))]
    first, second = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2))
    assert first["bias"] == pytest.approx(model.bias.tolist(), rel=1e-4)
    for found in (first, second):
        assert found["losses"] == pytest.approx(expected, rel=1e-5)
        assert found["evaluated"] == pytest.approx(model(**BATCHES[2])["loss"].item(), rel=1e-5)
        assert "each must give the whole batch" in found["error"]
