"""Jobs on two hosts, which are network namespaces joined by a virtual cable."""

import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from jobs.hosts import ADDRESSES, BOTH, two_hosts
from jobs.tagger import errors, family, is_running, last_step, ranks_among, wait_until
from jobs.workers import CONVENTIONS, Workers, check_matches_one_device
from support import tools


@pytest.fixture
def hosts():
    with two_hosts() as pair:
        yield pair


@pytest.mark.parametrize(
    ("layout", "places"),
    [("devices=4", BOTH), ("devices=3 zero.level=v2", "{near}:1,{far}:2".format(**ADDRESSES))],
)
def test_two_hosts_match_one(tagger, hosts, layout, places):
    flags = ("--steps", 6, "--eval-data", tagger.data)
    tagger.run("devices=1", "train", *flags, "--save", "alone", "--log", "alone.jsonl")
    flags += ("--hosts", places, "--checkpoint-dir", "saved", "--save", ":", "--log", "log")
    said = hosts.finish(tagger.command(layout, "train", *flags))
    assert said.count("each epoch leaves out") == 1
    for event in ("step", "evaluate"):
        got, expected = ([record["loss"] for record in tools.read_log(log, event)] for log in ("log", "alone.jsonl"))
        np.testing.assert_allclose(got, expected, rtol=1e-5)
    for name, value in load_file("alone").items():
        np.testing.assert_allclose(load_file(":")[name], value, atol=1e-6)
    hosts.check_nothing_is_left([])


def test_a_cut_link_is_an_error(tagger, hosts):
    with hosts.start(tagger.command("devices=4", "train", "--hosts", BOTH, "--timeout", 3)) as job:
        members = job.await_steps()
        hosts.run("far", "ip link set cable down")
        assert job.wait() == 1
    [error] = errors(job.said)
    assert "rank 2 on host 'far' and 1 other have not answered" in error
    hosts.check_nothing_is_left(members)


def test_a_job_on_hosts_restarts_and_stops(tagger, hosts):
    flags = ("--hosts", BOTH, "--checkpoint-dir", "saved", "--checkpoint-every", 5, "--max-restarts", 1)
    # If mpirun does not report the death, only the timeout restarts the job.
    with hosts.start(tagger.command("devices=4", "train", *flags, "--timeout", 30)) as job:
        members = job.await_steps()
        os.kill(ranks_among(members)[3], signal.SIGKILL)
        wait_until(lambda: "restarting" in job.said or job.process.poll())
        wait_until(lambda: not any(map(is_running, ranks_among(members).values())))
        job.await_steps()
        members += family(job.process.pid)
        job.process.terminate()
        assert job.wait() == -signal.SIGTERM
    assert Path(f"saved/step-{last_step('endless.jsonl'):09}").exists()
    hosts.check_nothing_is_left(members)


@pytest.mark.parametrize("convention", CONVENTIONS)
def test_workers_on_two_hosts_match_one_device(tagger, hosts, convention):
    places = ["near", "far", "far"]
    command = tagger.command("devices=3", "train", "--steps", 6, "--save", "out", "--log", "log")
    with Workers() as job:
        for worker, variables in enumerate(convention([ADDRESSES[place] for place in places])):
            job.start(worker, hosts.on(places[worker], *command), variables)
        assert job.wait(0, 1, 2) == [0, 0, 0], job.said(0)
    check_matches_one_device(tagger, 6)


def test_variables_reach_a_far_host_and_nothing_stays_in_its_memory(tagger, hosts):
    variables = {"NCCL_X": "1", "CUDA_X": "2", "UCX_X": "3", "FI_X": "4"}
    hosts.environment |= variables | {"OTHER_X": "5"}
    with hosts.start(tagger.command("devices=4", "train", "--hosts", BOTH)) as job:
        members = job.await_steps()
        seen = Path(f"/proc/{ranks_among(members)[3]}/environ").read_text().split("\0")
        assert dict(entry.split("=") for entry in seen if "_X=" in entry) == variables
        # Open MPI's daemons get no chance to clean up.
        for stop in (signal.SIGSTOP, signal.SIGKILL):
            for pid in members[2:]:
                os.kill(pid, stop)
        assert job.wait() == 1
    hosts.check_nothing_is_left(members)


def test_ranks_that_all_freeze_end_a_job_on_hosts(tagger, hosts):
    with hosts.start(tagger.command("devices=2", "train", "--hosts", BOTH, "--timeout", 3)) as job:
        members = job.await_steps()
        for pid in ranks_among(members).values():
            os.kill(pid, signal.SIGSTOP)
        assert job.wait() == 1
    assert "and 1 other have shown no sign of life" in job.said
    hosts.check_nothing_is_left(members)


def test_idle_cores_under_mpirun_are_noted(tagger, hosts):
    if (
        len({Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/core_id").read_text() for cpu in os.sched_getaffinity(0)})
        < 2
    ):
        pytest.skip("one core cannot be idle")
    for binding, notes in (("core", 1), ("none", 0)):
        mpirun = ["mpirun", "--allow-run-as-root", "-n", "1", "--bind-to", binding]
        assert hosts.finish([*mpirun, *tagger.command("devices=1", "train")]).count("--bind-to none") == notes


def test_the_host_that_differs_is_named(tagger, hosts):
    def refusal(*flags, executable=None):
        command = tagger.command("devices=2", "train", "--hosts", BOTH, *flags)
        [error] = errors(hosts.finish([executable or command[0], *command[1:]], 1))
        return error

    Path("own").mkdir()
    shutil.copy(tagger.data, "own/data")
    shutil.copy(tagger.executable("devices=2"), "own/model")
    hosts.run("far", "mount -t tmpfs none own")
    assert "on host 'far': cannot read 'own/data'" in refusal("--data", "own/data")
    assert "'own' on host 'far' is not the folder" in refusal("--checkpoint-dir", "own")
    for name, source in (("data", tagger.data), ("model", tagger.executable("devices=2"))):
        Path(name).write_bytes(source.read_bytes()[:-1] + b"\x01")
        hosts.run("far", f"cp {name} own && chmod +x own/{name}")
    assert "'own/data' on host 'far' is not the same as on host 'near'" in refusal("--data", "own/data")
    assert "rank 1 on host 'far' runs another executable" in refusal(executable="own/model")


@pytest.mark.parametrize(
    ("places", "message"),
    [
        ("localhost:3", "--hosts makes 3 ranks, but this executable was compiled for 2"),
        ("localhost:x", "cannot read 'localhost:x'"),
        ("localhost,", "cannot read ''"),
        ("local host", "cannot read 'local host'"),
        ("localhost,localhost", "names 'localhost' twice"),
    ],
)
def test_bad_host_lists(tagger, places, message):
    assert message in tagger.run("devices=2", "train", "--hosts", places, status=1)
