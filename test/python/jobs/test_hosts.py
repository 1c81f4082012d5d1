"""Jobs on two hosts, which are network namespaces joined by a virtual cable."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from jobs.tagger import Running, errors, family, finish, is_running, last_step, ranks_among, wait_until
from support import tools

ADDRESSES = {"near": "192.0.2.1", "far": "192.0.2.2"}
BOTH = ",".join(ADDRESSES.values())
SPACES = ["--net", "--uts", "--mount"]


class Hosts:
    def __init__(self):
        self.holders = {}

    def connect(self):
        self._add("near", ["unshare", "--user", "--map-root-user", *SPACES])
        self._add("far", self.on("near", "unshare", *SPACES))
        self.run("near", f"ip link add cable type veth peer name cable netns {self.holders['far'].pid}")
        for name, address in ADDRESSES.items():
            self.run(name, f"hostname {name} && mount -t tmpfs none /dev/shm && ip link set lo up")
            self.run(name, f"ip address add {address}/24 dev cable && ip link set cable up")
        # In place of ssh.
        agent = Path("agent").absolute()
        enter = f"nsenter --target {self.holders['far'].pid} {' '.join(SPACES)}"
        agent.write_text(f'#!/bin/sh\nshift\nexec {enter} env -i "PATH=$PATH" "HOME=$HOME" sh -c "$*"\n')
        agent.chmod(0o700)
        self.environment = os.environ | {"PRTE_MCA_plm_ssh_agent": str(agent), "OMPI_MCA_pml": "ob1"}

    def _add(self, name, prefix):
        holder = subprocess.Popen(
            [*prefix, "sh", "-c", "echo; exec cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        self.holders[name] = holder
        if not holder.stdout.readline():
            raise OSError("no namespace")

    def on(self, name, *command):
        enter = ["nsenter", f"--target={self.holders[name].pid}", "--user", "--preserve-credentials", *SPACES]
        return [*enter, "env", f"--chdir={Path.cwd()}", *map(str, command)]

    def run(self, name, script):
        return subprocess.run(self.on(name, "sh", "-c", script), check=True, capture_output=True, text=True).stdout

    def finish(self, command, status=0):
        return finish(self.on("near", *command), status, env=self.environment)

    def start(self, command):
        return Running(self.on("near", *command), env=self.environment)

    def check_nothing_is_left(self, members):
        wait_until(lambda: not any(map(is_running, members)))
        assert [self.run(name, "ls -A /dev/shm") for name in ADDRESSES] == ["", ""]


@pytest.fixture
def hosts():
    pair = Hosts()
    try:
        try:
            pair.connect()
        except (OSError, subprocess.CalledProcessError) as error:
            pytest.skip(f"this user may not join two network namespaces: {error}")
        yield pair
    finally:
        for holder in pair.holders.values():
            holder.communicate()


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
    with hosts.start(tagger.command("devices=4", "train", *flags)) as job:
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
