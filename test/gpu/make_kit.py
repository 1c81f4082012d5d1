"""Makes a folder that checks and times the CUDA target on a machine with one GPU, and nothing of EPL's."""

import argparse
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from kit.jobs import JOBS, REHEARSAL, Job

import epl

HERE = Path(__file__).resolve().parent
NCCL_CHECK = HERE.parents[1] / "build" / "gpu" / "nccl-check"
MAX_MIB = 50


def call(folder: Path, *command: str) -> None:
    if subprocess.run(command, cwd=folder).returncode != 0:
        sys.exit(f"error: {command[0]} failed")


def bundle(job: Job, arch: str, folder: Path) -> Path:
    epl.init()
    # The kit's script makes the weights, so none are needed here.
    with torch.device("meta"):
        model = job.make()
        batch = model.examples(job.batch_size)
    epl.export(model, batch, job.optimizer(model), folder, clip_norm=job.clip_norm)
    call(folder, "epl-opt", "model.mlir", f"--parallelize={job.options}", "-o", "parallel.mlir")
    flags = ["--target=cuda", f"--arch={arch}", "--mcpu=x86-64-v3", "--bundle=bundle"]
    call(folder, "epl-translate", "parallel.mlir", *flags)
    return folder / "bundle"


def fill(kit: Path, jobs: dict[str, Job], arch: str) -> None:
    shutil.copytree(HERE / "kit", kit, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(NCCL_CHECK, kit)
    for name, job in jobs.items():
        with tempfile.TemporaryDirectory() as folder:
            made = bundle(job, arch, Path(folder))
            shutil.copy(made / "model", kit / name)
            # One rank needs no MPI.
            shutil.copytree(made / "lib", kit / "lib", dirs_exist_ok=True)
    call(kit, "llvm-strip", NCCL_CHECK.name, *jobs, *map(str, (kit / "lib").glob("libstdc++*")))


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/dev gpu-kit", description=__doc__)
    parser.add_argument("folder", type=Path, help="a new folder")
    parser.add_argument("--arch", default="sm_80,sm_90", help="as for epl-translate")
    parser.add_argument("--rehearsal", action="store_true", help="tiny jobs, to try the script under the emulator")
    options = parser.parse_args()
    kit = options.folder.resolve()
    if kit.exists():
        sys.exit(f"error: {kit} exists; name a new folder")
    if not NCCL_CHECK.exists():
        sys.exit("error: this EPL was built without CUDA; see docs/cuda.md")
    kit.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=kit.parent) as scratch:
        partial = Path(scratch) / "kit"
        fill(partial, REHEARSAL if options.rehearsal else JOBS, options.arch)
        size = sum(path.stat().st_size for path in partial.rglob("*")) / 2**20
        if size >= MAX_MIB:
            sys.exit(f"error: the kit takes {size:.0f} MiB, and should stay under {MAX_MIB}")
        partial.rename(kit)
    print(f"{kit} takes {size:.0f} MiB. Copy it to a machine with a GPU, and there: python {kit.name}/run.py")


if __name__ == "__main__":
    main()
