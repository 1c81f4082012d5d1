"""Ranks that die or freeze, and jobs that are told to stop."""

import contextlib
import os
import random
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest

from jobs.hosts import BOTH, two_hosts
from jobs.tagger import Running, errors, family, is_running, last_step, ranks_among, wait_until
from support import tools

ONE, TWO = "devices=1", "devices=2"
SAVING = ("--checkpoint-dir", "saved", "--checkpoint-every", "3")
STEPS_A_FAULT = 60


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


def test_ranks_that_all_freeze_are_restarted_or_woken_to_save(tagger):
    with Running(tagger.command(TWO, "train", *SAVING, "--timeout", 1, "--max-restarts", 9)) as job:
        frozen = ranks_among(job.await_steps()).values()
        for pid in frozen:
            os.kill(pid, signal.SIGSTOP)
        wait_until(lambda: not any(map(is_running, frozen)) and "restarting" in job.said)
        assert "and 1 other have shown no sign of life for 6.5 s" in job.said
        job.await_steps()
    with Running(tagger.command(TWO, "train", *SAVING)) as job:
        for pid in job.await_steps()[1:]:
            os.kill(pid, signal.SIGSTOP)
        job.process.terminate()
        assert job.wait() == -signal.SIGTERM
    assert Path(f"saved/step-{last_step('endless.jsonl'):09}").exists()


def test_ctrl_z_outlasts_any_timeout(tagger):
    with Running(tagger.command(TWO, "train", "--timeout", 2)) as job:
        members = job.await_steps()
        job.process.send_signal(signal.SIGTSTP)
        time.sleep(9)
        job.process.send_signal(signal.SIGCONT)
        assert job.await_steps() == members


def test_a_restart_runs_the_executable_that_started(tagger):
    shutil.copy(tagger.executable(TWO), "model")
    with Running(["./model", *tagger.command(TWO, "train", *SAVING, "--max-restarts", 1)[1:]]) as job:
        ranks = ranks_among(job.await_steps())
        os.replace(shutil.copy(tagger.executable(ONE), "rebuilt"), "model")
        os.kill(ranks[0], signal.SIGKILL)
        wait_until(lambda: not any(map(is_running, ranks.values())))
        assert len(ranks_among(job.await_steps())) == 2
        job.process.terminate()
        assert job.wait() == -signal.SIGTERM


def await_moment(job, chance, steps):
    """Moments go by the job's progress, so that a slow machine meets the same ones."""
    phase = chance.choice(["start", "start", "training", "training", "end"])
    processes, step, delay = chance.randint(2, 5), steps - chance.randrange(STEPS_A_FAULT), chance.random() ** 3
    has_come = {
        "start": lambda: len(family(job.pid)) >= processes,
        "training": lambda: last_step("log") >= step,
        "end": lambda: last_step("log") == steps,
    }
    wait_until(lambda: has_come[phase]() or job.poll() is not None, pause=0.002)
    time.sleep(delay * (0.3 if phase == "start" else 0.01))


def check_survives_faults(tagger, faults, start, *extra_flags):
    """Kills and freezes any process but the outermost. `TEST_FAULTS=40` makes the full test of it."""
    chance = random.Random(1)
    faults = int(os.environ.get("TEST_FAULTS", faults))
    steps = 0
    while faults > 0:
        steps += STEPS_A_FAULT
        flags = ("--steps", steps, "--timeout", 2, "--max-restarts", 9, "--save", "out", "--log", "log")
        with start(tagger.command(TWO, "train", *SAVING, *flags, *extra_flags), stderr=subprocess.PIPE) as job:
            try:
                await_moment(job, chance, steps)
                members, choice = family(job.pid)[1:], chance.random()
                # The job may have ended meanwhile.
                with contextlib.suppress(ProcessLookupError, IndexError):
                    os.kill(members[int(choice * len(members))], (signal.SIGKILL, signal.SIGSTOP)[faults % 2])
                    faults -= 1
                said = job.communicate(timeout=tools.TIMEOUT_SECONDS)[1].decode()
            finally:
                job.kill()
        print(steps, *(line for line in said.splitlines() if "restarting" in line))
        assert job.returncode == 0, said
        assert "damaged" not in said
        assert not any(map(is_running, members))
    tagger.run(TWO, "train", "--steps", steps, "--save", "unbroken")
    assert Path("out").read_bytes() == Path("unbroken").read_bytes()


def test_any_process_may_die_or_freeze_at_any_moment(tagger):
    check_survives_faults(tagger, 4, subprocess.Popen)


def test_so_may_any_process_on_two_hosts(tagger):
    with two_hosts() as hosts:

        def start(command, **options):
            return subprocess.Popen(hosts.on("near", *command), env=hosts.environment, **options)

        check_survives_faults(tagger, 2, start, "--hosts", BOTH)
        hosts.check_nothing_is_left([])
