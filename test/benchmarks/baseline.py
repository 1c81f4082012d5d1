"""Times PyTorch's training steps, in fresh processes that share the cores."""

import json
import os
import re
import time
from pathlib import Path

import torch
from models import make_job
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard


def _distribute(model, mode, ranks):
    if mode != "fsdp2":
        return torch.nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    mesh = init_device_mesh("cpu", (ranks,))
    layers = [layer for module in model.modules() if isinstance(module, torch.nn.ModuleList) for layer in module]
    for module in [*layers, model]:
        fully_shard(module, mesh=mesh)
    return model


def _rank(rank, ranks, name, small, mode, steps, folder):
    torch.set_num_threads(max(1, len(os.sched_getaffinity(0)) // ranks))
    job = make_job(name, small)
    share = {column: values.chunk(ranks)[rank].clone() for column, values in job.batch.items()}
    model = job.model
    if mode.startswith("loop-"):
        model.net.set_experts_implementation("eager")
        mode = mode.removeprefix("loop-")
    if ranks > 1:
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        store = torch.distributed.FileStore(str(folder / "store"), ranks)
        torch.distributed.init_process_group("gloo", store=store, rank=rank, world_size=ranks)
        model = _distribute(model, mode, ranks)
    optimizer = job.optimizer(fused=True)
    if mode.endswith("compile"):
        model = torch.compile(model)

    seconds = []
    for _ in range(steps):
        start = time.perf_counter()
        optimizer.zero_grad()
        loss = model(**share)
        loss.backward()
        if job.clip_norm is not None:
            torch.nn.utils.clip_grad_norm_(model.parameters(), job.clip_norm)
        optimizer.step()
        seconds.append(time.perf_counter() - start)

    if rank == 0:
        peak_kib = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])
        (folder / "figures.json").write_text(json.dumps([seconds, 1024 * peak_kib]))
    if ranks > 1:
        torch.distributed.destroy_process_group()


def measure(name, small, mode, steps, scratch):
    """Rank 0's time for each step, of which the first includes compiling, and its peak resident bytes."""
    folder = scratch / mode
    folder.mkdir()
    ranks = 1 if mode in ("eager", "loop-eager", "compile") else len(os.sched_getaffinity(0))
    # An empty cache, so that the compile time is that of a first run.
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(folder / "cache")
    torch.multiprocessing.spawn(_rank, (ranks, name, small, mode, steps, folder), nprocs=ranks)
    return json.loads((folder / "figures.json").read_text())
