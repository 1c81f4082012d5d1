"""Ranks that die or freeze, and jobs that are told to stop."""

import os
import random
import signal
import time
from pathlib import Path

import pytest

from jobs.tagger import Running, errors, finish, is_running, last_step, ranks_among, wait_until
from support import tools

ONE, TWO = "devices=1", "devices=2"
SAVING = ("--checkpoint-dir", "saved", "--checkpoint-every", "3")


def check_ends_like_an_unbroken_run(tagger, layout):
    steps = last_step("endless.jsonl") + 2
    said = tagger.run(layout, "train", *SAVING, "--steps", steps, "--save", "out")
    assert f"resuming from 'saved/step-{steps - 2:09}'" in said
    assert "damaged" not in said
    tagger.run(layout, "train", "--steps", steps, "--save", "unbroken", "--log", "unbroken.jsonl")
    assert Path("out").read_bytes() == Path("unbroken").read_bytes()
    expected = {record["step"]: record["loss"] for record in tools.read_log("unbroken.jsonl")}
    assert all(record["loss"] == expected[record["step"]] for record in tools.read_log("endless.jsonl", "step"))


def freeze_during_a_save(first_rank):
    """Only the first rank ends a save, so one that is under way while it is stopped stays so."""
    while True:
        wait_until(Path("saved/.draft").exists, pause=0)
        os.kill(first_rank, signal.SIGSTOP)
        wait_until(lambda: ") T " in Path(f"/proc/{first_rank}/stat").read_text(), pause=0)
        if Path("saved/.draft").exists():
            return
        os.kill(first_rank, signal.SIGCONT)


def test_twenty_kills_change_no_bit(tagger):
    chance = random.Random(0)
    seen = []
    with Running(tagger.command(TWO, "train", *SAVING, "--max-restarts", 20)) as job:
        for kill in range(20):
            seen += (members := job.await_steps())
            ranks = ranks_among(members)
            time.sleep(chance.random() / 50)
            if kill % 3 == 0:
                freeze_during_a_save(ranks[0])
            os.kill(ranks[chance.randrange(2)], signal.SIGKILL)
            wait_until(lambda ranks=ranks: not any(map(is_running, ranks.values())))
        seen += job.await_steps()
        job.process.terminate()
        assert job.wait() == -signal.SIGTERM
    assert job.said.count("; restarting, with") == 20
    assert "damaged" not in job.said
    assert not any(map(is_running, seen))
    check_ends_like_an_unbroken_run(tagger, TWO)


def test_one_rank_restarts_until_no_restart_is_left(tagger):
    with Running(tagger.command(ONE, "train", *SAVING, "--max-restarts", 1)) as job:
        for _ in range(2):
            _, rank = job.await_steps()
            os.kill(rank, signal.SIGKILL)
            wait_until(lambda rank=rank: not is_running(rank))
        assert job.wait() == 1
    assert job.said.count("; restarting, with 0 more") == 1
    assert errors(job.said) == ["error: rank 0 was killed by SIGKILL"]


def test_an_error_that_would_recur_is_not_restarted(tagger):
    said = tagger.run(TWO, "train", *SAVING, "--max-restarts", 3, "--learning-rate", 3e38, "--steps", 50, status=1)
    assert "the loss is not finite" in said
    assert "restarting" not in said


@pytest.mark.parametrize(
    ("layout", "stop", "to_all"),
    [(ONE, signal.SIGINT, False), (TWO, signal.SIGINT, False), (TWO, signal.SIGTERM, True)],
)
def test_a_signal_saves_and_stops(tagger, layout, stop, to_all):
    """A batch system signals every process of a job."""
    with Running(tagger.command(layout, "train", "--checkpoint-dir", "saved", "--save", "final")) as job:
        members = job.await_steps()
        for pid in reversed(members) if to_all else members[:1]:
            if is_running(pid):
                os.kill(pid, stop)
        assert job.wait() == -stop
    assert errors(job.said) == [f"error: stopped by {stop.name}"]
    assert not Path("final").exists()
    assert not any(map(is_running, members))
    check_ends_like_an_unbroken_run(tagger, layout)


@pytest.mark.parametrize(("layout", "frozen"), [("devices=3", 2), (TWO, 0)])
def test_a_frozen_rank_is_named(tagger, layout, frozen):
    with Running(tagger.command(layout, "train", "--timeout", 3)) as job:
        members = job.await_steps()
        os.kill(ranks_among(members)[frozen], signal.SIGSTOP)
        assert job.wait() == 1
    [error] = errors(job.said)
    assert error.startswith(f"error: rank {frozen} has not answered for 3 s")
    assert not any(map(is_running, members))


def test_workers_of_tf_config_do_not_run_separate_jobs(tagger):
    config = '{"cluster": {"chief": ["a:1"], "worker": ["b:1"]}, "task": {"type": "worker", "index": 0}}'
    said = finish(tagger.command(TWO, "train", "--save", "my model"), 1, env=os.environ | {"TF_CONFIG": config})
    [line] = said.splitlines()
    assert f"mpirun -n 2 --host a:1,b:1 {tagger.executable(TWO)} train" in line
    assert line.endswith("--save 'my model'")
    assert "TF_CONFIG is not" in finish(tagger.command(ONE, "train"), 1, env=os.environ | {"TF_CONFIG": "[1"})
    finish(tagger.command(ONE, "train"), env=os.environ | {"TF_CONFIG": '{"cluster": {"worker": ["a:1"]}}'})
