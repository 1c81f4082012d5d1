"""Two hosts, which are network namespaces joined by a virtual cable."""

import contextlib
import os
import subprocess
from pathlib import Path

import pytest

from jobs.tagger import Running, finish, is_running, wait_until

ADDRESSES = {"near": "192.0.2.1", "far": "192.0.2.2"}
BOTH = ",".join(ADDRESSES.values())
SPACES = ["--net", "--uts", "--mount"]


class Hosts:
    def __init__(self):
        self.holders = {}

    def connect(self, host_names):
        self._add("near", ["unshare", "--user", "--map-root-user", *SPACES])
        self._add("far", self.on("near", "unshare", *SPACES))
        self.run("near", f"ip link add cable type veth peer name cable netns {self.holders['far'].pid}")
        lines = [f"{address} {host_name}\n" for address, host_name in zip(ADDRESSES.values(), host_names, strict=True)]
        Path("host-names").write_text("".join(["127.0.0.1 localhost\n", *lines]))
        for (name, address), host_name in zip(ADDRESSES.items(), host_names, strict=True):
            self.run(name, f"hostname {host_name} && mount --bind host-names /etc/hosts")
            self.run(name, "mount -t tmpfs none /dev/shm && ip link set lo up")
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


@contextlib.contextmanager
def two_hosts(host_names=tuple(ADDRESSES)):
    pair = Hosts()
    try:
        try:
            pair.connect(host_names)
        except (OSError, subprocess.CalledProcessError) as error:
            pytest.skip(f"this user may not join two network namespaces: {error}")
        yield pair
    finally:
        for holder in pair.holders.values():
            holder.communicate()
