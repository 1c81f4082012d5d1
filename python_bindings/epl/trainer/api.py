"""`compile`, and the trainer that it returns."""

import itertools
import json
import math
import numbers
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import safetensors.torch
import torch

from ..config import Config, Env
from ..errors import CompileError, ConfigError, Error
from ..files import MODEL, WEIGHTS
from ..pytorch.export import export_for
from ..pytorch.libraries import with_advice
from . import programs
from .batches import Batcher, Data
from .edits import OptimizerEdits
from .examples import Example
from .position import Position, length_of
from .progress import Progress
from .run import Record, run
from .stream import Batch, Signature, Stream

Folder = str | os.PathLike[str]


@dataclass
class _Recipe:
    """All that makes the executable, kept for the variants that evaluation may need."""

    model: torch.nn.Module
    batch: Mapping[str, object]
    optimizer: torch.optim.Optimizer
    clip_norm: float | None
    lr_scheduler: object
    schedule_steps: int | None
    config: Config
    devices: int | None
    options: list[str]
    cache: Path | None

    def build(self, folder: Path, evaluated: Mapping[str, object]) -> None:
        arguments = (self.clip_norm, self.lr_scheduler, self.schedule_steps)
        export_for(self.model, self.batch, evaluated, self.optimizer, folder, self.config, *arguments)
        try:
            programs.build(folder / MODEL, self.config, self.devices, self.options, self.cache)
        except CompileError as error:
            raise CompileError(with_advice(str(error))) from None


def _metrics(record: Record) -> Record:
    """The log has null for a loss that is no number."""
    return {
        key: math.nan if key == "loss" and value is None else value for key, value in record.items() if key != "event"
    }


class Trainer:
    """A compiled model and its state. The ranks run during a call, and leave the state in a checkpoint."""

    def __init__(
        self,
        scratch: "tempfile.TemporaryDirectory[str]",
        recipe: _Recipe,
        target: str,
        checkpoint_dir: Folder | None,
        flags: list[str],
    ) -> None:
        self._scratch = scratch
        self._folder = Path(scratch.name)
        self._recipe = recipe
        self._dtypes = {name: tensor.dtype for name, tensor in recipe.model.state_dict().items()}
        self._example = Example(recipe.model, recipe.batch)
        self._edits = OptimizerEdits(recipe.optimizer, recipe.lr_scheduler is not None)
        self._variants: dict[str, Path] = {}
        self._target = target
        self._checkpoints = Path(checkpoint_dir).absolute() if checkpoint_dir else self._folder / "checkpoints"
        self._position = Position(self._checkpoints)
        self._flags = flags
        self.history: list[Record] = []
        """The metrics of every training step so far, those of an interrupted call included."""

    @property
    def executable(self) -> Path:
        """The program, which also runs on files. It lasts as long as the trainer."""
        return self._folder / "model"

    def train(
        self, data: Data, steps: int | None = None, *, epochs: int | None = None, progress: bool = True
    ) -> list[Record]:
        """Takes that many more steps, or passes over the data; by default one pass. Returns each step's metrics."""
        if steps is not None and epochs is not None:
            raise ConfigError("give steps or epochs, not both")
        for name, count in (("steps", steps), ("epochs", epochs)):
            if count is not None and not (isinstance(count, numbers.Integral) and count >= 0):
                raise ConfigError(f"{name} must be a whole number from 0 up, not {count!r}")
        passes = 1 if epochs is None else epochs
        records: list[Record] = []
        total = steps or (length_of(data) or 0) * passes
        flags, rates, resumed = self._edits.flags(), self._edits.rates(), 0

        with closing(Progress("step", total, progress)) as shown:

            def note(record: Record) -> None:
                nonlocal resumed
                if record["event"] == "resume":
                    resumed = record["step"]
                elif record["event"] == "step":
                    # After a failure, the steps since the last checkpoint are taken again.
                    while self.history and self.history[-1]["step"] >= record["step"]:
                        self.history.pop()
                    records.append(_metrics(record))
                    self.history.append(records[-1])
                    shown.update(len(records), records[-1]["loss"])

            def batches(needs: Signature) -> Iterator[Batch]:
                for batch in self._position.batches(Batcher(needs, self._example), data, resumed, steps, passes):
                    self._edits.check_rates(rates)
                    yield batch

            self._run("train", batches, note, *flags)
        return records

    def evaluate(self, data: Data, *, progress: bool = True) -> Record:
        """The loss and the other metrics, over every example once."""
        records: list[Record] = []
        self._run_pass("evaluate", data, progress, records.append)
        return _metrics(next(record for record in records if record["event"] == "evaluate"))

    def predict(self, data: Data, *, progress: bool = True) -> dict[str, torch.Tensor]:
        """The outputs that have a row for each example, in order. It needs only the columns that they depend on."""
        stream = self._run_pass("predict", data, progress, lambda record: None)
        assert stream.signature
        outputs = stream.signature.outputs
        return {
            name: torch.from_numpy(
                np.frombuffer(bytearray().join(stream.replies[place :: len(outputs)]), dtype).reshape(-1, *shape)
            )
            for place, (name, dtype, shape) in enumerate(outputs)
        }

    def state_dict(self) -> dict[str, torch.Tensor]:
        """The weights and buffers as they are now, for the model's `load_state_dict`."""
        with tempfile.TemporaryDirectory(dir=self._open_folder()) as name:
            file = Path(name, WEIGHTS)
            self._run("train", lambda needs: (), lambda record: None, "--save", file)
            saved = safetensors.torch.load_file(file)
            return {name: saved[name].to(dtype, copy=True) for name, dtype in self._dtypes.items()}

    def save_pretrained(self, folder: Folder, **options: Any) -> None:
        """Saves the weights as they are now, in the types that came in, by the model's own `save_pretrained`."""
        model: Any = self._recipe.model
        if not hasattr(model, "save_pretrained"):
            raise Error(f"a {type(model).__name__} has no save_pretrained; save the trainer's state_dict() instead")
        state, tied = self.state_dict(), dict[int, torch.Tensor]()
        for name, tensor in model.state_dict(keep_vars=True).items():
            state[name] = tied.setdefault(id(tensor), state[name])
        model.save_pretrained(folder, state_dict=state, **options)

    def report(self) -> dict[str, Any]:
        """What each device computes, sends and holds: the result of `epl-translate --report=json`."""
        parallel, _ = programs.parallelize(self._open_folder() / MODEL, self._recipe.devices)
        done = programs.run_tool("epl-translate", parallel, f"--target={self._target}", "--report=json")
        return dict(json.loads(done.stdout))

    def close(self) -> None:
        """Removes the trainer's files, apart from a `checkpoint_dir`. So does the end of the program."""
        self._scratch.cleanup()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _open_folder(self) -> Path:
        if not self._folder.exists():
            raise Error("the trainer is closed")
        return self._folder

    def _variant_for(self, batch: object) -> Path | None:
        """The folder of a program over the same state, if this batch's labels have another form than training's."""
        if (columns := self._example.other_form(batch)) is None:
            return None
        key = repr([(each.shape, each.dtype) for each in columns.values()])
        if key not in self._variants:
            self._edits.check()
            folder = self._open_folder() / f"variant{len(self._variants)}"
            self._recipe.build(folder, columns)
            self._variants[key] = folder
        return self._variants[key]

    def _run_pass(self, command: str, data: Data, progress: bool, on_record: Callable[[Record], None]) -> Stream:
        length, first = length_of(data), data
        if not isinstance(data, Mapping):
            rest = iter(data)
            opening = list(itertools.islice(rest, 1))
            first, data = next(iter(opening), ()), itertools.chain(opening, rest)  # type: ignore[assignment]
        folder = self._variant_for(first) if command == "evaluate" else None
        with closing(Progress("batch", length, progress)) as shown:

            def batches(needs: Signature) -> Iterator[Batch]:
                for number, batch in enumerate(Batcher(needs, self._example).every_example(data), 1):
                    yield batch
                    shown.update(number)

            return self._run(command, batches, on_record, variant=folder)

    def _run(
        self,
        command: str,
        batches: Callable[[Signature], Iterable[Batch]],
        on_record: Callable[[Record], None],
        *flags: str | Path,
        variant: Path | None = None,
    ) -> Stream:
        words: list[str | Path] = [
            variant / "model" if variant else self.executable,
            command,
            "--checkpoint-dir",
            self._checkpoints,
            *self._flags,
            *flags,
        ]
        if (weights := self._open_folder() / WEIGHTS).exists():
            words += ["--weights", weights, *([variant / WEIGHTS] if variant else [])]
        if command == "train" and self._checkpoints.is_relative_to(self._folder):
            words += ["--keep", "1"]
        return run(words, batches, on_record)


def compile(
    model: torch.nn.Module,
    batch: Mapping[str, object],
    optimizer: torch.optim.Optimizer,
    devices: int | None = None,
    target: Literal["cpu", "cuda"] = "cpu",
    *,
    clip_norm: float | None = None,
    lr_scheduler: object = None,
    schedule_steps: int | None = None,
    arch: str | None = None,
    seed: int | None = None,
    threads: int | None = None,
    checkpoint_dir: Folder | None = None,
    cache: Folder | bool = True,
) -> Trainer:
    """Compiles the model under the config of `epl.init`, and leaves it unchanged. The first arguments are `export`'s.

    `arch` lists GPUs, as in "sm_80,sm_90". The state lies in `checkpoint_dir`, if that is given, and training resumes
    from what it holds. `cache` is a folder for compiled programs, or False. Raises ExportError or CompileError.
    """
    if target not in ("cpu", "cuda"):
        raise CompileError(f"the target must be 'cpu' or 'cuda', not {target!r}")
    config = Env.get().config
    has_spec = config["cluster.spec"] or os.getenv("EPL_CLUSTER_SPEC")
    if target == "cuda" and config["auto.auto_parallel"] == "true" and not has_spec:
        raise ConfigError("auto.auto_parallel would plan for this machine's CPU; set cluster.spec, such as to 'h100x8'")
    kept = programs.default_cache() if cache is True else Path(cache) if cache else None
    options = [f"--target={target}", *([f"--arch={arch}"] if arch else [])]
    recipe = _Recipe(model, batch, optimizer, clip_norm, lr_scheduler, schedule_steps, config, devices, options, kept)
    scratch = tempfile.TemporaryDirectory(prefix="epl-trainer-")
    try:
        recipe.build(Path(scratch.name), batch)
    except BaseException:
        scratch.cleanup()
        raise
    flags = [f"--{name}={value}" for name, value in (("seed", seed), ("threads", threads)) if value is not None]
    return Trainer(scratch, recipe, target, checkpoint_dir, flags)
