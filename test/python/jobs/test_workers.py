"""Workers that a platform starts one by one form one job."""

import contextlib
import fcntl
import json
import os
import signal
import socket
import struct
import termios
import time
from pathlib import Path

import pytest

from jobs.tagger import errors, family, finish, is_running, last_step, wait_until
from jobs.workers import CONVENTIONS, Workers, check_matches_one_device, rank_variables, tf_config

HERE = ["127.0.0.1", "127.0.0.2", "127.0.0.3"]
SHORT = ("--steps", 6, "--save", "out", "--log", "log")
ENDLESS = ("--steps", 10**9, "--log", "log")
TWO, THREE = "devices=2", "devices=3"
TEXT, DATA = 0x314C50E5, 0x314C50E7


def frame(body, kind=TEXT):
    return struct.pack("<IiQ", kind, 0, len(body)) + body


def listening(pid):
    """The addresses and ports of a process's listening sockets."""
    own = set()
    for entry in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(OSError):
            own.add(os.readlink(entry))
    rows = [line.split() for name in ("tcp", "tcp6") for line in Path(f"/proc/net/{name}").read_text().splitlines()]
    places = [row[1].split(":") for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in own]
    return [(".".join(map(str, bytes.fromhex(address)[::-1])), int(port, 16)) for address, port in places]


@pytest.mark.parametrize(
    ("convention", "layout"),
    [
        *((convention, THREE) for convention in CONVENTIONS),
        (tf_config, "devices=6 split.device_count=2 zero.level=v2"),
        (rank_variables, "devices=4 pipeline.num_stages=2 pipeline.num_micro_batch=2"),
    ],
)
def test_three_workers_match_one_device(tagger, convention, layout):
    variables = convention(HERE)
    with Workers() as job:
        for worker in (2, 0, 1):
            job.start(worker, tagger.command(layout, "train", *SHORT), variables[worker])
        assert job.wait(0, 1, 2) == [0, 0, 0], [job.said(worker) for worker in range(3)]
    assert job.said(1) == job.said(2) == ""
    check_matches_one_device(tagger, 6)


@pytest.mark.parametrize(("convention", "layout"), [(tf_config, "devices=4"), (rank_variables, THREE)])
def test_a_killed_worker_ends_the_others_and_all_resume(tagger, convention, layout):
    variables = convention(HERE)

    def train(job, *flags):
        flags += ("--checkpoint-dir", "saved", "--checkpoint-every", 3)
        return [job.start(each, tagger.command(layout, "train", *flags), variables[each]) for each in range(3)]

    with Workers() as job:
        processes = train(job, *ENDLESS)
        wait_until(lambda: last_step("log") > 3)
        members = [pid for process in processes for pid in family(process.pid)]
        assert not any(map(listening, members))
        processes[1].kill()
        killed = time.monotonic()
        assert job.wait(0, 2) == [1, 1]
        assert time.monotonic() - killed < 10
        for worker in (0, 2):
            [error] = errors(job.said(worker))
            assert "has failed or was killed" in error
        wait_until(lambda: not any(map(is_running, members)))

        # A signal to one of them makes all save and stop.
        seen = last_step("log")
        processes = train(job, *ENDLESS)
        wait_until(lambda: last_step("log") > seen)
        processes[0].terminate()
        assert job.wait(0, 1, 2) == [-signal.SIGTERM] * 3
        assert errors(job.said(0)) == ["error: stopped by SIGTERM"]

        steps = last_step("log") + 2
        train(job, "--steps", steps, "--save", "out")
        assert job.wait(0, 1, 2) == [0, 0, 0]
        assert f"resuming from 'saved/step-{steps - 2:09}'" in job.said(0)
        Path("saved").rename("earlier")
        train(job, "--steps", steps, "--save", "unbroken")
        assert job.wait(0, 1, 2) == [0, 0, 0]
    assert Path("out").read_bytes() == Path("unbroken").read_bytes()


def test_a_worker_that_is_busy_ends_too(tagger):
    """A log that nobody reads holds the first worker up, as a long kernel would."""
    os.mkfifo("log")
    with Workers() as job, open("log", "rb+", buffering=0) as pipe:
        fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, 4096)
        for worker, variables in enumerate(rank_variables(HERE[:2])):
            job.start(worker, tagger.command(TWO, "train", *ENDLESS), variables)
        # Less than two records fit in what is left.
        wait_until(lambda: struct.unpack("i", fcntl.ioctl(pipe, termios.FIONREAD, bytes(4)))[0] > 3900)
        job.processes[1].kill()
        assert job.wait(0) == [1]
    assert errors(job.said(0)) == ["error: rank 1, of worker 1, has failed or was killed; see its output"]


def test_a_frozen_worker_is_named(tagger):
    with Workers() as job:
        for worker, variables in enumerate(rank_variables(HERE[:2])):
            frozen = job.start(worker, tagger.command(TWO, "train", *ENDLESS, "--timeout", 5), variables)
        wait_until(lambda: last_step("log"))
        frozen.send_signal(signal.SIGSTOP)
        assert job.wait(0) == [1]
    assert f"rank 1 on host '{socket.gethostname()}' has not answered for 5 s" in job.said(0)


def test_a_missing_worker_is_named(tagger):
    command = tagger.command(THREE, "train", "--timeout", 5)
    with Workers() as job:
        for worker, variables in enumerate(tf_config(HERE)[:2]):
            job.start(worker, command, variables)
        job.start("alone", command, rank_variables(HERE)[1])
        job.start("unreachable", command, rank_variables(["localhost"] * 3)[0])
        assert job.wait(0, 1, "alone", "unreachable") == [1, 1, 1, 1]
    assert "error: worker 1, worker 2 have not joined" in job.said("unreachable")
    assert "its name 'localhost' leads it to listen on '127.0.0.1:" in job.said("unreachable")
    assert job.said(0) == job.said(1)
    assert "error: worker 1 at '127.0.0.3:" in job.said(0)
    assert "has not joined the job after 5 s" in job.said(0)
    assert "error: worker 0 at '127.0.0.1:" in job.said("alone")
    assert "has not answered for 5 s" in job.said("alone")


def test_strangers_are_turned_away(tagger):
    variables = [each | {"EPL_JOB_TOKEN": "ours"} for each in tf_config(HERE[::-1])]
    cluster = json.loads(variables[0]["TF_CONFIG"])["cluster"]
    command = tagger.command(THREE, "train", *SHORT)
    with Workers() as job:
        for worker, given in enumerate([cluster["chief"][0], cluster["worker"][0]]):
            process = job.start(worker, command, variables[worker])
            [place] = wait_until(lambda process=process: listening(process.pid))
            assert "{}:{}".format(*place) == given
            for junk in (b"GET / HTTP/1.1\r\n\r\n", frame(b'{"identity": 1}'), frame(b" " * 5000), frame(b"1", DATA)):
                with socket.create_connection(place, timeout=60) as caller, contextlib.suppress(ConnectionResetError):
                    caller.sendall(junk)
                    assert caller.recv(1) == b""
        for other, changed, reason in [
            (command, {"EPL_JOB_TOKEN": "theirs"}, "EPL_JOB_TOKEN"),
            (tagger.command("devices=3 zero.level=v2", "train", *SHORT), {}, "executable"),
            ([*command, "--seed", "1"], {}, "flags"),
        ]:
            [error] = errors(finish(other, 1, env=os.environ | variables[2] | changed))
            assert f"turned this worker away: it is of another job, as the two differ in their {reason}" in error
        # One that is restarted while the job forms takes its place again.
        job.processes[1].kill()
        job.wait(1)
        for worker in (1, 2):
            job.start(worker, command, variables[worker])
        assert job.wait(0, 1, 2) == [0, 0, 0]
    assert job.said(0).count("a worker of another job was turned away") == 3
    check_matches_one_device(tagger, 6)


def test_an_error_is_told_once_on_each_worker(tagger):
    with Workers() as job:
        for worker, variables in enumerate(tf_config(HERE[:2])):
            job.start(worker, tagger.command("devices=4", "train", "--data", "missing"), variables)
        assert job.wait(0, 1) == [1, 1]
    assert job.said(0) == job.said(1) == "error: cannot read 'missing': No such file or directory\n"


def test_an_evaluator_does_not_train(tagger):
    config = {
        "cluster": {"chief": ["127.0.0.1:1"], "worker": ["127.0.0.2:1"]},
        "task": {"type": "evaluator", "index": 0},
    }
    environment = os.environ | {"TF_CONFIG": json.dumps(config)}
    assert "has no part in 'train'" in finish(tagger.command(TWO, "train", *SHORT), env=environment)
    assert not Path("log").exists()
    finish(tagger.command(TWO, "evaluate", "--log", "log"), env=environment)
    assert json.loads(Path("log").read_text())["examples"] == 61
    finish(
        tagger.command("devices=1", "train"), env=os.environ | {"TF_CONFIG": '{"cluster": {"worker": ["127.0.0.1:1"]}}'}
    )


def test_a_port_that_is_taken_is_named(tagger):
    variables = rank_variables(HERE[:2])[0]
    with socket.create_server((HERE[0], int(variables["MASTER_PORT"]))):
        said = finish(tagger.command(TWO, "train"), 1, env=os.environ | variables)
    assert said == f"error: cannot listen on '127.0.0.1:{variables['MASTER_PORT']}': address already in use\n"


def config_of(*addresses, index=0):
    return {"TF_CONFIG": json.dumps({"cluster": {"worker": addresses}, "task": {"type": "worker", "index": index}})}


RANKS = {"RANK": "0", "WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "1"}


@pytest.mark.parametrize(
    ("variables", "flags", "message"),
    [
        ({"TF_CONFIG": "[1"}, (), "TF_CONFIG is not the JSON of a cluster"),
        (config_of("127.0.0.1:1", "b"), (), "the address 'b', which is not HOST:PORT"),
        (config_of("127.0.0.1:1", "127.0.0.2:1", index=2), (), "has no task 'worker' of index 2"),
        (RANKS | {"RANK": "2"}, (), "RANK must be a number from 0 to 1, not '2'"),
        (RANKS | {"MASTER_ADDR": ""}, (), "but MASTER_ADDR is not"),
        (RANKS | {"WORLD_SIZE": "3"}, (), "tells of 3 workers, but this executable was compiled for 2 ranks"),
        (RANKS, ("--hosts", "localhost"), "--hosts would run a separate job on each of the workers"),
        (RANKS, ("--checkpoint-dir", "saved", "--max-restarts", 1), "let the platform restart them"),
    ],
)
def test_wrong_variables_are_named(tagger, variables, flags, message):
    assert message in finish(tagger.command(TWO, "train", *flags), 1, env=os.environ | variables)
