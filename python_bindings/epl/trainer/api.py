"""`compile`, and the trainer that it returns."""

import json
import math
import numbers
import os
import shutil
import sys
import weakref
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import safetensors.torch
import torch

from ..config import Env
from ..errors import CompileError, ConfigError, Error
from ..files import MODEL, WEIGHTS
from ..pytorch.export import Exporter
from ..pytorch.optimizers import Optimizers
from ..weights import saving
from . import programs
from .batches import Batch, Batcher, Data, Given
from .edits import OptimizerEdits
from .examples import Array, Example
from .job import Job
from .position import Position, length_of
from .progress import Progress
from .ranks import Record, is_first_process, process_count
from .states import checked_optimizer_state, checked_weights
from .variants import Variants

Folder = str | os.PathLike[str]
Callback = Callable[[Record], object]

CHECKPOINT_EVERY = 1000
_EXCHANGE = "exchange.safetensors"


def _metrics(record: Record) -> Record:
    """The log has null for a loss that is no number."""
    return {
        key: math.nan if key == "loss" and value is None else value for key, value in record.items() if key != "event"
    }


def _check_count(name: str, count: object, least: int = 0) -> None:
    if count is not None and not (isinstance(count, numbers.Integral) and int(count) >= least):
        raise ConfigError(f"{name} must be a whole number from {least} up, not {count!r}")


def _joined(parts: Sequence[Array]) -> torch.Tensor:
    """Shorter rows end in zeros."""
    longest: list[int] = np.max([part.shape[1:] for part in parts], 0).tolist()
    filled = [np.pad(part, [(0, 0), *((0, a - b) for a, b in zip(longest, part.shape[1:]))]) for part in parts]
    return torch.from_numpy(np.concatenate(filled))


class Trainer:
    """A compiled model and its state. The ranks start with the first call, and stay up until `close`."""

    def __init__(
        self,
        model: torch.nn.Module,
        exporter: Exporter,
        example: Example,
        compiler: programs.Compiler,
        job: Job,
        drop_last: bool,
    ) -> None:
        self._close = weakref.finalize(self, job.close)
        self._model, self._example, self._compiler, self._job = model, example, compiler, job
        self._updates, self._drop_last = exporter.updates, drop_last
        self._edits = OptimizerEdits(exporter.updates)
        self._position = Position(job.checkpoints, writes=is_first_process())
        self._variants = Variants(exporter, compiler, example, job)
        print(self._variants.remarks, end="", file=sys.stderr)
        self.history: list[Record] = []
        """The metrics of every training step so far, those of an interrupted call included."""

    @property
    def executable(self) -> Path:
        """The program for the example's shape, which also runs on files. It lasts as long as the trainer."""
        return self._job.folder / "model"

    @property
    def step_count(self) -> int:
        """How many steps the state has behind it, those of a resumed run included."""
        self._job.start()
        return self._job.step

    def step(self, batch: Given) -> Record:
        """Trains on one batch, at the rates that the optimizer has now, and returns the step's metrics."""
        record = self._start_step(self._batcher("train").convert(batch, "the batch")).result()
        self._position.pass_over(1)
        if record["step"] % CHECKPOINT_EVERY == 0:
            self._job.checkpoint()
        return record

    def train(
        self,
        data: Data,
        steps: int | None = None,
        *,
        epochs: int | None = None,
        callbacks: Sequence[Callback] = (),
        eval_data: Data | None = None,
        eval_every: int | None = None,
        progress: bool = True,
    ) -> list[Record]:
        """Takes that many more steps, or passes over the data; by default one pass. Returns each step's metrics.

        Each callback gets those after each step, and stops training by returning False. `eval_data` is evaluated every
        `eval_every` steps and after the last, which adds `eval_loss` and the like to that step's metrics.
        """
        if steps is not None and epochs is not None:
            raise ConfigError("give steps or epochs, not both")
        for name, count, least in (("steps", steps, 0), ("epochs", epochs, 0), ("eval_every", eval_every, 1)):
            _check_count(name, count, least)
        if eval_every and (eval_data is None or isinstance(eval_data, Iterator)):
            raise ConfigError("eval_every needs eval_data that can be read again, such as a DataLoader or a list")
        if not isinstance(callbacks, Sequence) or not all(map(callable, callbacks)):
            raise ConfigError(f"callbacks must be a list of functions that take a step's metrics, not {callbacks!r}")
        self._variants.includes_evaluation |= eval_data is not None
        passes = 1 if epochs is None else epochs
        batches = self._position.batches(self._batcher("train"), data, self._job.step, steps, passes)
        shown = Progress("step", steps or (length_of(data) or 0) * passes, progress and is_first_process())
        records: list[Record] = []
        with self._saving_afterwards(), closing(shown), closing(self._steps(batches)) as taken:
            for batch, record, is_last in taken:
                records.append(record)
                if (tokens := batch.count_tokens()) is not None:
                    shown.count_tokens(tokens, record["seconds"])
                shown.update(len(records), record["loss"])
                if eval_data is not None and (is_last or record["step"] % (eval_every or math.inf) == 0):
                    metrics = self.evaluate(eval_data, progress=False)
                    record.update((f"eval_{key}", each) for key, each in metrics.items() if key != "step")
                if record["step"] % CHECKPOINT_EVERY == 0:
                    self._job.checkpoint()
                if not _call_back(callbacks, record):
                    break
        return records

    def evaluate(self, data: Data, *, progress: bool = True) -> Record:
        """The loss and the other metrics, over every example once."""
        self._run_pass("evaluate", data, progress)
        return _metrics(self._job.ask("metrics"))

    def predict(self, data: Data, *, progress: bool = True) -> dict[str, torch.Tensor]:
        """The outputs that have a row for each example, in order. It needs only the columns that they depend on."""
        parts = self._run_pass("predict", data, progress)
        return {name: _joined([part[name] for part in parts]) for name in parts[0]}

    def state_dict(self) -> dict[str, torch.Tensor]:
        """The weights and buffers as they are now, for the model's `load_state_dict`."""
        with self._saved("weights") as file:
            return saving.load_state(self._model, file) if file else {}

    def load_state_dict(self, state: Mapping[str, torch.Tensor], strict: bool = True) -> None:
        """Replaces the weights and buffers, or without `strict` those that it names. The optimizer's state stays."""
        self._load(checked_weights(self._model, state, strict))

    def optimizer_state_dict(self) -> dict[str, Any] | list[dict[str, Any]]:
        """What the optimizer's `load_state_dict` takes; for a list of optimizers, a list."""
        with self._saved("optimizer") as file:
            if not file:
                return {}
            tensors = {name: each.clone() for name, each in safetensors.torch.load_file(file).items()}
            return self._updates.state_dict(tensors, self._job.step)

    def load_optimizer_state_dict(self, state: dict[str, Any] | Sequence[dict[str, Any]]) -> None:
        """Goes on from what an optimizer's `state_dict` gave, at its step. The rates stay as they are."""
        held = {name: each["shape"] for name, each in self._job.start()["state"].items()}
        tensors, step = checked_optimizer_state(self._updates, state, held, self._job.step)
        later = [each for each in self._job.checkpoints.glob("step-*[0-9]") if int(each.name[5:]) > step]
        if later and self._job.is_lasting:
            raise Error(f"the state is that of step {step}, but a resumed run would go on from '{max(later)}'")
        for folder in later:
            shutil.rmtree(folder)
        self._position.pass_over(step - self._job.step)
        self._load(tensors, step)

    def save_pretrained(self, folder: Folder, **options: Any) -> None:
        """Saves the weights as they are now, in the types that came in, by the model's own `save_pretrained`."""
        with self._saved("weights") as file:
            if file:
                saving.save_pretrained(self._model, file, folder, **options)

    def report(self) -> dict[str, Any]:
        """What each device computes, sends and holds: the result of `epl-translate --report=json`."""
        parallel, _ = self._compiler.parallelize(self._job.folder / MODEL)
        return dict(
            json.loads(programs.run_tool("epl-translate", parallel, self._compiler.flags[0], "--report=json").stdout)
        )

    def close(self) -> None:
        """Ends the ranks, and removes all files but a `checkpoint_dir`. So does the end of the program."""
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _batcher(self, function: str) -> Batcher:
        """Starts the ranks. After a failure, the steps since the last checkpoint are taken again."""
        batcher = Batcher(self._example, self._variants.inputs_of(function), self._drop_last)
        while self.history and self.history[-1]["step"] > self._job.step:
            self.history.pop()
        return batcher

    def _start_step(self, batch: Batch) -> Future[Record]:
        rates, fitted, job, history = self._edits.rates(), self._variants.fit("train", batch), self._job, self.history

        def note(reply: Record, _: bytearray) -> Record:
            job.step = reply["step"]
            history.append(_metrics(reply) | {"shapes": fitted.shapes})
            return history[-1]

        return job.submit(fitted.request | {"rates": rates}, fitted.payload(), note)

    def _steps(self, batches: Iterator[Batch]) -> Generator[tuple[Batch, Record, bool], None, None]:
        """Reads each batch while the step before it runs. The flag tells the last step."""
        batch = next(batches, None)
        while batch:
            running, following, failure = self._start_step(batch), None, None
            try:
                following = next(batches, None)
            except Exception as error:
                failure = error
            try:
                yield batch, running.result(), not (following or failure)
            except BaseException:
                if following:
                    self._position.put_back(following)
                raise
            if failure:
                raise failure
            batch = following

    @contextmanager
    def _saving_afterwards(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            with suppress(Error):
                self._job.checkpoint()
            raise
        self._job.checkpoint()

    def _run_pass(self, function: str, data: Data, progress: bool) -> list[dict[str, Array]]:
        parts, first = [], 0
        running: Future[bytearray] | None = None
        with closing(Progress("batch", length_of(data), progress and is_first_process())) as shown:
            for number, batch in enumerate(self._batcher(function).every_example(data)):
                if running:
                    running.result()
                    shown.update(number)
                fitted = self._variants.fit(function, batch)
                running = self._job.submit(fitted.request | {"first": first}, fitted.payload(), lambda _, rest: rest)
                parts += [(fitted, running)] if function == "predict" else []
                first += batch.rows
            assert running
            running.result()
            shown.update(number + 1)
        return [fitted.predictions(each.result()) for fitted, each in parts]

    @contextmanager
    def _saved(self, part: str) -> Iterator[Path | None]:
        """A file that the ranks have written. Only the first process of a job gets one."""
        self._job.start()
        if not is_first_process():
            yield None
            return
        file = self._job.folder / _EXCHANGE
        try:
            self._job.ask("save", part=part, path=file.name)
            yield file
        finally:
            file.unlink(missing_ok=True)

    def _load(self, tensors: dict[str, torch.Tensor], step: int | None = None) -> None:
        self._job.start()
        file = self._job.folder / _EXCHANGE
        step = self._job.step if step is None else step
        try:
            safetensors.torch.save_file(tensors, file)
            self._job.ask("load", path=file.name, step=step)
        finally:
            file.unlink(missing_ok=True)
        self._job.step = step
        self._job.checkpoint()


def _call_back(callbacks: Sequence[Callback], record: Record) -> bool:
    """Whether training is to go on."""
    try:
        answers = [callback(record) for callback in callbacks]
    except Exception as error:
        error.add_note(f"note: a callback raised this after step {record['step']}, which the trainer has kept")
        raise
    return not any(isinstance(each, bool | np.bool_) and not each for each in answers)


def compile(
    model: torch.nn.Module,
    batch: Mapping[str, object],
    optimizer: Optimizers,
    devices: int | None = None,
    target: Literal["cpu", "cuda"] = "cpu",
    *,
    clip_norm: float | None = None,
    lr_scheduler: object = None,
    schedule_steps: int | None = None,
    weights: Folder | None = None,
    drop_last: bool = True,
    arch: str | None = None,
    hosts: str | Sequence[str] | None = None,
    seed: int | None = None,
    threads: int | None = None,
    checkpoint_dir: Folder | None = None,
    cache: Folder | bool = True,
) -> Trainer:
    """Compiles the model under the config of `epl.init`, and leaves it unchanged. The first arguments are `export`'s.

    Without `drop_last`, `train` also takes a short last batch. `arch` lists GPUs, as in "sm_80,sm_90", and `hosts`
    machines, as in "a:4,b:4". The state lies in `checkpoint_dir`, if that is given, and training resumes from what it
    holds. `cache` is a folder for compiled programs, or False. Raises ExportError or CompileError.
    """
    if target not in ("cpu", "cuda"):
        raise CompileError(f"the target must be 'cpu' or 'cuda', not {target!r}")
    config = Env.get().config
    has_spec = config["cluster.spec"] or os.getenv("EPL_CLUSTER_SPEC")
    if target == "cuda" and config["auto.auto_parallel"] == "true" and not has_spec:
        raise ConfigError("auto.auto_parallel would plan for this machine's CPU; set cluster.spec, such as to 'h100x8'")
    if process_count() > 1 and devices is None and not (config["devices"] or os.getenv("EPL_DEVICES")):
        devices = process_count()
    kept = programs.default_cache() if cache is True else Path(cache) if cache else None
    compiler = programs.Compiler(config, devices, [f"--target={target}", *([f"--arch={arch}"] if arch else [])], kept)
    exporter = Exporter(model, batch, optimizer, clip_norm, lr_scheduler, schedule_steps, weights)
    values = {"seed": seed, "threads": threads, "hosts": hosts if isinstance(hosts, str | None) else ",".join(hosts)}
    flags: list[str | Path] = [f"--{name}={value}" for name, value in values.items() if value is not None]
    flags += ["--weights", *([Path(weights).absolute()] if weights else []), WEIGHTS]
    job = Job(flags, Path(checkpoint_dir).absolute() if checkpoint_dir else None, spans_hosts=hosts is not None)
    try:
        return Trainer(model, exporter, Example(model, batch), compiler, job, drop_last)
    except BaseException:
        job.close()
        raise
