"""Makes a folder that checks and times the CUDA target on a machine with one GPU, and nothing of EPL's."""

import argparse
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import epl

# The kit's files import each other as they do on the GPU's machine.
sys.path.insert(0, str(Path(__file__).resolve().parent / "kit"))
from jobs import JOBS, REHEARSAL, Job

HERE = Path(__file__).resolve().parent
NCCL_CHECK = HERE.parents[1] / "build" / "gpu" / "nccl-check"


def call(folder: Path, *command: str) -> None:
    if subprocess.run(command, cwd=folder).returncode != 0:
        sys.exit(f"error: {command[0]} failed")


def bundle(job: Job, arch: str, folder: Path) -> Path:
    epl.init()
    model = job.make().train()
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
            for part in ["lib", "mpi"] if job.has_several_ranks else ["lib"]:
                shutil.copytree(made / part, kit / part, dirs_exist_ok=True)
    call(kit, "llvm-strip", NCCL_CHECK.name, *jobs, *map(str, (kit / "lib").glob("libstdc++*")))


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/dev gpu-kit", description=__doc__)
    parser.add_argument("folder", type=Path, help="a new folder")
    parser.add_argument("--arch", default="sm_80,sm_90", help="as for epl-translate")
    parser.add_argument("--only", nargs="+", metavar="NAME", choices=JOBS, default=JOBS, help="%(choices)s")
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
        fill(partial, REHEARSAL if options.rehearsal else {name: JOBS[name] for name in options.only}, options.arch)
        size = sum(path.stat().st_size for path in partial.rglob("*")) / 2**20
        partial.rename(kit)
    print(f"{kit} takes {size:.0f} MiB. Copy it to a machine with a GPU, and there: python {kit.name}/run.py")


if __name__ == "__main__":
    main()
