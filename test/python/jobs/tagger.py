"""A small model with dropout and a mean over tokens, and ways to run and disturb its executables."""

import contextlib
import json
import os
import signal
import subprocess
import time
from pathlib import Path

import torch
from safetensors.torch import save_file

import epl
from support import tools

BATCH, EXAMPLES, TOKENS, CLASSES = 24, 61, 5, 7


class Tagger(torch.nn.Module):
    def __init__(self, width=10):
        super().__init__()
        self.first = torch.nn.Linear(3, width)
        self.middle = torch.nn.Linear(width, 15)
        self.dropout = torch.nn.Dropout(0.2)
        self.last = torch.nn.Linear(15, CLASSES)

    def forward(self, x, tags):
        scores = self.last(self.dropout(self.middle(self.first(x).tanh()).tanh()))
        return {"loss": torch.nn.functional.cross_entropy(scores.flatten(0, 1), tags.flatten()), "scores": scores}


def examples(count=EXAMPLES):
    """Later examples have fewer counted tokens, so that a mean of the batches' means is wrong."""
    generator = torch.Generator().manual_seed(1)
    tags = torch.randint(CLASSES, (count, TOKENS), generator=generator)
    tags[torch.rand(count, TOKENS, generator=generator) < torch.linspace(0, 0.9, count)[:, None]] = -100
    return {"x": torch.randn(count, TOKENS, 3, generator=generator), "tags": tags}


class Project:
    """An exported model, its data, and an executable for each layout that is asked for."""

    def __init__(self, folder, make=Tagger, data=None, make_scheduler=None):
        torch.manual_seed(0)
        epl.init()
        self.folder, self.model, self.columns = folder, make(), data or examples()
        optimizer = torch.optim.SGD(self.model.parameters(), 0.05, momentum=0.9)
        batch = {name: column[:BATCH] for name, column in self.columns.items()}
        epl.export(self.model, batch, optimizer, folder, lr_scheduler=make_scheduler and make_scheduler(optimizer))
        self.weights, self.data = folder / "weights.safetensors", folder / "data.safetensors"
        save_file(self.columns, self.data)

    def executable(self, layout):
        path = self.folder / "".join(sign if sign.isalnum() else "_" for sign in layout)
        return path if path.exists() else tools.build(self.folder / "model.mlir", path, layout)

    def command(self, layout, verb, *flags):
        data = () if "--data" in flags else ("--data", self.data)
        weights = () if "--weights" in flags else ("--weights", self.weights)
        return [str(word) for word in (self.executable(layout), verb, *data, *weights, *flags)]

    def run(self, layout, verb, *flags, status=0):
        """Returns standard error."""
        return finish(self.command(layout, verb, *flags), status)


def finish(command, status=0, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=tools.TIMEOUT_SECONDS, **options)
    assert done.returncode == status, done.stderr
    return done.stderr


def errors(text):
    return [line for line in text.splitlines() if line.startswith("error: ")]


def wait_until(condition, pause=0.005):
    deadline = time.monotonic() + tools.TIMEOUT_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(pause)
    return result


def last_step(log):
    """0 until the log has a step."""
    with contextlib.suppress(FileNotFoundError):
        for line in reversed(Path(log).read_text().split("\n")[:-1]):
            if (record := json.loads(line))["event"] == "step":
                return record["step"]
    return 0


def family(pid):
    """A process and its descendants."""
    children = []
    with contextlib.suppress(OSError):
        for task in Path(f"/proc/{pid}/task").iterdir():
            children += (task / "children").read_text().split()
    return [pid, *(member for child in children for member in family(int(child)))]


def is_running(pid):
    with contextlib.suppress(OSError):
        return bool(Path(f"/proc/{pid}/cmdline").read_bytes())
    return False


def ranks_among(pids):
    """Process ids by rank."""
    ranks = {}
    for pid in pids:
        with contextlib.suppress(OSError):
            for entry in Path(f"/proc/{pid}/environ").read_bytes().split(b"\0"):
                if entry.startswith(b"OMPI_COMM_WORLD_RANK="):
                    ranks[int(entry.partition(b"=")[2])] = pid
    return ranks


class Running:
    """An endless job, in the current folder. It is killed on the way out."""

    def __init__(self, command, **options):
        self.command, self.options = [*command, "--steps", "1000000000", "--log", "endless.jsonl"], options

    def __enter__(self):
        Path("endless.jsonl").unlink(missing_ok=True)
        with open("endless.err", "w") as stream:
            self.process = subprocess.Popen(self.command, stderr=stream, preexec_fn=_heed_ctrl_c, **self.options)
        return self

    def __exit__(self, *_):
        for pid in family(self.process.pid) if self.process.poll() is None else ():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        self.process.wait()

    @property
    def said(self):
        return Path("endless.err").read_text()

    def await_steps(self):
        """Returns the job's processes once its log has a step that it did not have."""
        seen = last_step("endless.jsonl")
        wait_until(lambda: last_step("endless.jsonl") not in (0, seen) or self.process.poll() is not None)
        assert self.process.poll() is None, self.said
        return family(self.process.pid)

    def wait(self):
        return self.process.wait(tools.TIMEOUT_SECONDS)


def _heed_ctrl_c():
    signal.signal(signal.SIGINT, signal.SIG_DFL)
