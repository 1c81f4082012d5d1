"""Starts the workers of one job apart, as a platform does."""

import contextlib
import json
import os
import random
import signal
import socket
import subprocess
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from jobs.tagger import family
from support import tools


def free_ports(count):
    """Neighbours, and below those that the system hands out by itself."""
    while True:
        first = random.SystemRandom().randrange(20000, 32000)
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            for port in range(first, first + count):
                stack.enter_context(socket.socket()).bind(("127.0.0.1", port))
            return list(range(first, first + count))


def tf_config(addresses):
    """The variables of each worker."""
    chief, *others = (f"{address}:{port}" for address, port in zip(addresses, free_ports(len(addresses)), strict=True))
    cluster = {"chief": [chief], "worker": others}
    tasks = [("chief", 0), *(("worker", index) for index in range(len(others)))]
    return [
        {"TF_CONFIG": json.dumps({"cluster": cluster, "task": {"type": role, "index": index}})} for role, index in tasks
    ]


def rank_variables(addresses):
    common = {"WORLD_SIZE": str(len(addresses)), "MASTER_ADDR": addresses[0], "MASTER_PORT": str(*free_ports(1))}
    return [common | {"RANK": str(rank)} for rank in range(len(addresses))]


CONVENTIONS = [tf_config, rank_variables]


class Workers(contextlib.AbstractContextManager):
    """Those that still run are killed on the way out."""

    def __init__(self):
        self.processes = {}

    def start(self, name, command, variables):
        with open(f"worker-{name}.err", "w") as stream:
            self.processes[name] = subprocess.Popen(command, stderr=stream, env=os.environ | variables)
        return self.processes[name]

    def said(self, name):
        return Path(f"worker-{name}.err").read_text()

    def wait(self, *names):
        return [self.processes[name].wait(tools.TIMEOUT_SECONDS) for name in names]

    def __exit__(self, *_):
        for process in self.processes.values():
            for pid in family(process.pid) if process.poll() is None else ():
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            process.wait()


def check_matches_one_device(tagger, steps):
    """Of a job that has written "log" and "out"."""
    tagger.run("devices=1", "train", "--steps", steps, "--save", "alone", "--log", "alone.jsonl")
    got, expected = ([record["loss"] for record in tools.read_log(log, "step")] for log in ("log", "alone.jsonl"))
    np.testing.assert_allclose(got, expected, rtol=1e-5)
    for name, value in load_file("alone").items():
        np.testing.assert_allclose(load_file("out")[name], value, atol=1e-6)
