"""A run that is saved, moved or damaged ends like an unbroken one."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from jobs.tagger import Project, Running, Tagger, errors, finish
from support import tools

ONE, TWO = "devices=1", "devices=2"
SAMPLE = Path(__file__).parents[1] / "formats/checkpoint_v1"


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}


def names(folder):
    return sorted(path.name for path in Path(folder).iterdir())


def losses(log):
    return [(record["step"], record["loss"]) for record in tools.read_log(log, "step")]


def test_saves_evaluations_and_resumes_change_no_bit(tagger):
    tagger.run(TWO, "train", "--steps", 11, "--seed", 5, "--save", "unbroken", "--log", "unbroken.jsonl")
    flags = ("--checkpoint-dir", "saved", "--checkpoint-every", 2, "--keep", 2, "--log", "log", "--save", "out")
    flags += ("--eval-data", tagger.data, "--eval-every", 4)
    tagger.run(TWO, "train", "--steps", 5, "--seed", 5, *flags)
    assert "resuming from 'saved/step-000000005'" in tagger.run(TWO, "train", "--steps", 11, *flags)
    assert Path("out").read_bytes() == Path("unbroken").read_bytes()
    assert losses("log") == losses("unbroken.jsonl")
    assert names("saved") == ["step-000000010", "step-000000011"]
    evaluations = tools.read_log("log", "evaluate")
    assert [record["step"] for record in evaluations] == [4, 5, 8, 11]

    # Another layout evaluates the checkpoint, and needs no weights.
    tools.run(tagger.executable(ONE), "evaluate", "--data", tagger.data, "--checkpoint-dir", "saved", "--log", "last")
    assert tools.read_log("last") == [pytest.approx(evaluations[-1], rel=1e-6)]


def test_a_run_moves_across_layouts(tagger):
    tagger.run(ONE, "train", "--steps", 12, "--save", "unbroken")
    layouts = [
        "devices=3 zero.level=v2",
        "devices=4 split.device_count=2 zero.level=v0",
        "devices=2 pipeline.num_stages=2 pipeline.num_micro_batch=2",
        ONE,
    ]
    for turn, layout in enumerate(layouts, 1):
        tagger.run(layout, "train", "--steps", 3 * turn, "--checkpoint-dir", "saved", "--save", "out", "--log", "log")
    assert [step for step, _ in losses("log")] == list(range(1, 13))
    assert names("saved/step-000000006") == ["manifest.pb", *(f"rank-{rank}.bin" for rank in range(4))]
    moved = load_file("out")
    for name, value in load_file("unbroken").items():
        np.testing.assert_allclose(moved[name], value, atol=1e-6)


def test_the_loss_scale_is_kept_dropped_or_begun(tagger):
    flags = ("--checkpoint-dir", "saved", "--log", "log", "--learning-rate", 0)
    scaled = "devices=1 amp.level=O1"
    tagger.run(ONE, "train", "--steps", 1, *flags)
    # It doubles after 2000 steps, which are counted across the resume.
    tagger.run(scaled, "train", "--steps", 1500, *flags)
    tagger.run(scaled, "train", "--steps", 2002, *flags)
    tagger.run(ONE, "train", "--steps", 2003, *flags)
    scales = [record.get("loss_scale") for record in tools.read_log("log", "step")]
    assert scales == [None, *[32768] * 2000, 65536, None]


def test_epochs_count_across_resumes(tagger):
    flags = ("--checkpoint-dir", "saved", "--log", "log")
    tagger.run(ONE, "train", "--steps", 3, *flags)
    tagger.run(ONE, "train", "--epochs", 3, *flags)
    assert "has reached step 6 already" in tagger.run(ONE, "train", "--epochs", 3, *flags)
    assert "a new epoch begins" in tagger.run(ONE, "train", "--epochs", 4, "--data", tagger.data, tagger.data, *flags)
    assert losses("log")[-1][0] == 6 + 2 * 61 // 24


@pytest.mark.parametrize("victim", ["manifest.pb", "rank-0.bin"])
@pytest.mark.parametrize("harm", ["flip", "cut", "remove"])
def test_a_damaged_checkpoint_gives_way_to_the_one_before(tagger, victim, harm):
    flags = ("--steps", 4, "--checkpoint-dir", "saved", "--checkpoint-every", 2)
    tagger.run(ONE, "train", *flags, "--save", "unbroken")
    path = Path("saved/step-000000004", victim)
    whole = path.read_bytes()
    path.write_bytes(whole[:40] + (bytes([whole[40] ^ 1]) + whole[41:] if harm == "flip" else b""))
    if harm == "remove":
        path.unlink()
    said = tagger.run(ONE, "train", *flags, "--save", "out")
    assert "the checkpoint of step 4 is damaged" in said
    assert str(path) in said
    assert "resuming from 'saved/step-000000002'" in said
    assert Path("out").read_bytes() == Path("unbroken").read_bytes()
    assert names("saved") == ["step-000000002", "step-000000004", "step-000000004.damaged"]


def test_what_cannot_be_resumed_is_refused_and_left_alone(tagger, tmp_path):
    flags = ("--checkpoint-dir", "saved")
    assert "'saved' has no checkpoint" in tagger.run(ONE, "evaluate", *flags, status=1)
    tagger.run(ONE, "train", *flags)
    before = contents("saved")
    wider = Project(tmp_path / "wider", lambda: Tagger(width=11))
    [error] = errors(wider.run(TWO, "train", *flags, status=1))
    assert "another model or optimizer: its 'first.weight' is f32 [10, 3], and this model's is f32 [11, 3]" in error
    assert "of a run with --seed 0, not 1" in tagger.run(ONE, "train", "--seed", 1, *flags, status=1)
    assert contents("saved") == before

    Path("saved/step-000000002/rank-0.bin").write_bytes(b"")
    before = contents("saved")
    assert "has no whole checkpoint" in tagger.run(ONE, "train", *flags, status=1)
    assert contents("saved") == before


def test_two_jobs_cannot_share_a_folder(tagger):
    with Running(tagger.command(ONE, "train", "--checkpoint-dir", "saved")) as first:
        first.await_steps()
        assert "another job is writing" in tagger.run(ONE, "train", "--checkpoint-dir", "saved", status=1)


def test_a_full_disk_keeps_the_previous_checkpoint(tagger):
    Path("disk").mkdir()
    private = ["unshare", "--user", "--map-root-user", "--mount", "sh", "-c"]
    mount = "mount -t tmpfs -o size=12k none disk"
    if subprocess.run([*private, mount], capture_output=True).returncode != 0:
        pytest.skip("this user may not mount a small disk in a namespace")
    # It holds three pages, and a checkpoint takes two.
    flags = ("--steps", 9, "--checkpoint-every", 2)
    script = f'{mount} && "$@"; status=$?; cp -r disk copy; exit $status'
    said = finish([*private, script, "sh", *tagger.command(TWO, "train", *flags, "--checkpoint-dir", "disk")], 1)
    [error] = errors(said)
    assert "the checkpoint of step 4 was not saved" in error
    assert "No space left on device" in error
    assert names("copy") == ["step-000000002"]
    tagger.run(TWO, "train", *flags, "--checkpoint-dir", "copy", "--save", "out")
    tagger.run(TWO, "train", "--steps", 9, "--save", "unbroken")
    assert Path("out").read_bytes() == Path("unbroken").read_bytes()


def test_a_checkpoint_of_version_1_resumes(tagger):
    """The sample is step 3 of this model, on four ranks with split and ZeRO."""
    shutil.copytree(SAMPLE, "saved")
    tagger.run(ONE, "train", "--steps", 5, "--checkpoint-dir", "saved", "--log", "log")
    tagger.run(ONE, "train", "--steps", 5, "--log", "unbroken")
    np.testing.assert_allclose(losses("log"), losses("unbroken")[3:], rtol=1e-5)
