"""Times PyTorch's training steps, in fresh processes that share the cores."""

import json
import os
import time

import torch
from models import make_job


def _rank(rank, ranks, name, small, compiled, steps, folder):
    torch.set_num_threads(max(1, len(os.sched_getaffinity(0)) // ranks))
    job = make_job(name, small)
    share = {column: values.chunk(ranks)[rank].clone() for column, values in job.batch.items()}
    model, optimizer = job.model, job.optimizer(fused=True)
    if ranks > 1:
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        store = torch.distributed.FileStore(str(folder / "store"), ranks)
        torch.distributed.init_process_group("gloo", store=store, rank=rank, world_size=ranks)
        model = torch.nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    if compiled:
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
        (folder / "steps.json").write_text(json.dumps(seconds))
    if ranks > 1:
        torch.distributed.destroy_process_group()


def step_seconds(name, small, ranks, compiled, steps, folder):
    """The time of each step on rank 0. The first includes compilation."""
    folder.mkdir(exist_ok=True)
    # An empty cache, so that the compile time is that of a first run.
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(folder / "cache")
    torch.multiprocessing.spawn(_rank, (ranks, name, small, compiled, steps, folder), nprocs=ranks)
    return json.loads((folder / "steps.json").read_text())
