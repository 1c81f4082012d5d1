"""Checks EPL's CUDA target on this machine's GPU, and times well-known models beside PyTorch.

    python run.py

It needs the NVIDIA driver, CUDA 13's libraries and PyTorch; the timed jobs also need Transformers and torchvision.
It exits with 1 if a check fails.
"""

from __future__ import annotations

import argparse
import copy
import json
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
from jobs import JOBS, REHEARSAL, Job
from torch import Tensor, nn

HERE = Path(__file__).resolve().parent
TIMEOUT_SECONDS = 300
PARITY_STEPS, WARM_UP_STEPS, TIMED_STEPS = 3, 5, 15
# A timed job passes over this many batches again and again.
TIMED_BATCHES = 4
DTYPES = {"F32": torch.float32, "I64": torch.int64}


class Failed(Exception):
    pass


# The machine may lack the safetensors package.
def save(tensors: dict[str, Tensor], path: Path) -> None:
    header, size = {}, 0
    for name, tensor in tensors.items():
        [dtype] = [word for word, each in DTYPES.items() if each == tensor.dtype]
        header[name] = {"dtype": dtype, "shape": list(tensor.shape), "data_offsets": [size, size + tensor.nbytes]}
        size += tensor.nbytes
    contents = bytearray(size)
    for name, tensor in tensors.items():
        view(contents, header[name]).copy_(tensor)
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + contents)


def view(contents: bytearray, entry: dict) -> Tensor:
    start, end = entry["data_offsets"]
    return torch.frombuffer(memoryview(contents)[start:end], dtype=DTYPES[entry["dtype"]]).view(entry["shape"])


def load(path: Path) -> dict[str, Tensor]:
    whole = path.read_bytes()
    end = 8 + int.from_bytes(whole[:8], "little")
    contents = bytearray(whole[end:])
    return {name: view(contents, entry) for name, entry in json.loads(whole[8:end]).items() if name != "__metadata__"}


def execute(name: str, *arguments: object) -> str:
    """Runs one of the kit's programs. Where CUDA's libraries came with PyTorch, it finds them there."""
    wheels = sorted(Path(torch.__file__).parents[1].glob("nvidia/*/lib"))
    folders = [HERE / "lib", *filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep)), *wheels]
    variables = {**os.environ, "EPL_SHARE_GPU": "1", "LD_LIBRARY_PATH": os.pathsep.join(map(str, folders))}
    command = [str(word) for word in (HERE / name, *arguments)]
    try:
        done = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=TIMEOUT_SECONDS)
    except subprocess.TimeoutExpired as error:
        raise Failed("it gave no answer in time") from error
    if done.returncode != 0:
        failures = [line for line in done.stdout.splitlines() if line.startswith("FAIL")]
        raise Failed("\n     ".join([f"exit status {done.returncode}: {done.stderr.strip()[-600:]}", *failures]))
    return done.stdout


def prepare(job: Job, batches: int) -> tuple[nn.Module, dict[str, Tensor]]:
    torch.manual_seed(0)
    model = job.make().train()
    return model, model.examples(batches * job.batch_size)


def train_in_epl(name: str, folder: Path, steps: int, *flags: object) -> tuple[list[dict], str]:
    log = folder / "log.jsonl"
    log.unlink(missing_ok=True)
    files = ["--weights", folder / "weights.safetensors", "--data", folder / "data.safetensors", "--log", log]
    output = execute(name, "train", *files, "--steps", steps, "--no-shuffle", *flags)
    records = [json.loads(line) for line in log.read_text().splitlines()]
    return [record for record in records if record["event"] == "step"], output


def train_in_pytorch(job: Job, model: nn.Module, data: dict[str, Tensor], steps: int) -> list[dict]:
    """Like EPL's, a step copies its batch in and reads its loss out."""
    device = next(model.parameters()).device
    optimizer = job.optimizer(model, fused=True)
    columns = {name: (column.pin_memory() if device.type == "cuda" else column) for name, column in data.items()}
    parts = {name: column.split(job.batch_size) for name, column in columns.items()}
    records = []
    for step in range(steps):
        start = time.perf_counter()
        batch = {name: part[step % len(part)].to(device, non_blocking=True) for name, part in parts.items()}
        optimizer.zero_grad()
        with torch.autocast(device.type, torch.bfloat16, enabled=job.is_timed):
            loss = model(**batch)
        loss.backward()
        if job.clip_norm:
            nn.utils.clip_grad_norm_(model.parameters(), job.clip_norm)
        optimizer.step()
        records.append({"loss": loss.item(), "seconds": time.perf_counter() - start})
    return records


def loss_error(ours: list[dict], theirs: list[dict]) -> float:
    return max(abs(one["loss"] / other["loss"] - 1) for one, other in zip(ours, theirs, strict=True))


def write_inputs(job: Job, folder: Path, batches: int) -> tuple[nn.Module, dict[str, Tensor]]:
    model, data = prepare(job, batches)
    save(model.state_dict(), folder / "weights.safetensors")
    save(data, folder / "data.safetensors")
    return model, data


def check_parity(name: str, job: Job, folder: Path) -> str:
    """Against float64 on the CPU: each step's loss, and how far each tensor has moved."""
    start, data = write_inputs(job, folder, PARITY_STEPS)
    ours, _ = train_in_epl(name, folder, PARITY_STEPS, "--save", folder / "trained.safetensors", *job.flags)
    twin = copy.deepcopy(start).double()
    wide = {key: column.double() if column.is_floating_point() else column for key, column in data.items()}
    losses = loss_error(ours, train_in_pytorch(job, twin, wide, PARITY_STEPS))
    trained, before, after = load(folder / "trained.safetensors"), start.state_dict(), twin.state_dict()
    moves = float(torch.stack([(trained[k] - after[k]).norm() / (after[k] - before[k]).norm() for k in after]).max())
    figures = f"relative error {losses:.1e} in the loss, {moves:.1e} in the worst tensor's movement"
    max_in_loss, max_in_move = (1e-2, 0.2) if "amp.level" in job.options else (2e-5, 5e-3)
    if not (losses <= max_in_loss and moves <= max_in_move):
        raise Failed(figures)
    return figures


def time_pytorch(name: str, compiles: bool, is_rehearsal: bool) -> list[dict]:
    job = (REHEARSAL if is_rehearsal else JOBS)[name]
    model, data = prepare(job, TIMED_BATCHES)
    if not is_rehearsal:
        model = torch.compile(model.cuda()) if compiles else model.cuda()
    return train_in_pytorch(job, model, data, WARM_UP_STEPS + TIMED_STEPS)


def report(label: str, records: list[dict]) -> float:
    seconds = statistics.median(record["seconds"] for record in records[WARM_UP_STEPS:])
    print(f"     {label}: {seconds * 1e3:.1f} ms a step", flush=True)
    return seconds


def compare_speed(name: str, job: Job, folder: Path, is_rehearsal: bool) -> str:
    write_inputs(job, folder, TIMED_BATCHES)
    ours, _ = train_in_epl(name, folder, WARM_UP_STEPS + TIMED_STEPS)
    our_seconds = report("EPL", ours)
    print(train_in_epl(name, folder, 3, "--profile")[1], flush=True)
    their_seconds = []
    for label in ["PyTorch"] if is_rehearsal else ["PyTorch", "torch.compile"]:
        # In a process of its own, which frees the GPU's memory, and can be given up.
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            try:
                theirs = pool.apply_async(time_pytorch, (name, label != "PyTorch", is_rehearsal)).get(TIMEOUT_SECONDS)
            except multiprocessing.TimeoutError as error:
                raise Failed(f"{label} gave no answer in time") from error
        their_seconds.append(report(label, theirs))
    # Dropout draws other masks there, and the runs drift apart in 16 bits.
    if not (losses := loss_error(ours[:PARITY_STEPS], theirs[:PARITY_STEPS])) <= 5e-2:
        raise Failed(f"the first losses differ from PyTorch's by {losses:.1e}")
    gpu = "a rehearsal, whose times mean nothing" if is_rehearsal else torch.cuda.get_device_name()
    ratio = min(their_seconds) / our_seconds
    return f"EPL is {ratio:.2f} times as fast as PyTorch's best on {gpu}; the first losses differ by {losses:.1e}"


def run_job(name: str, job: Job, is_rehearsal: bool) -> str:
    checks = execute(name, "check").splitlines()[-1]
    with tempfile.TemporaryDirectory() as folder:
        if job.is_timed:
            return f"{checks}; {compare_speed(name, job, Path(folder), is_rehearsal)}"
        return f"{checks}; {check_parity(name, job, Path(folder))}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    names = [name for name in ["nccl-check", *JOBS, *REHEARSAL] if (HERE / name).exists()]
    parser.add_argument("--only", nargs="+", metavar="NAME", choices=names, default=names, help="%(choices)s")
    parser.add_argument("--rehearsal", action="store_true", help="for a kit made with that flag, under the emulator")
    options = parser.parse_args()
    jobs = REHEARSAL if options.rehearsal else JOBS
    failures = 0
    for name in options.only:
        try:
            result = run_job(name, jobs[name], options.rehearsal) if name in jobs else execute(name).strip()
            print(f"ok   {name}: {result}", flush=True)
        except (Failed, ImportError) as error:
            print(f"FAIL {name}: {error}", flush=True)
            failures += 1
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
