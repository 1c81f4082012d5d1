"""Runs the compiler, and keeps its executables for the next time."""

import contextlib
import hashlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from .. import tools
from ..config import Config
from ..errors import CompileError

MAX_CACHED = 32


def default_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "epl", "programs")


def run_tool(name: str, *arguments: str | Path) -> subprocess.CompletedProcess[str]:
    result = subprocess.run([tools.find(name), *arguments], capture_output=True, text=True, errors="replace")
    if result.returncode != 0:
        raise CompileError(result.stderr.strip() or f"{name} ended with status {result.returncode}")
    return result


def parallelize(source: Path, devices: int | None) -> tuple[Path, str]:
    """The ranks' programs, and the compiler's remarks."""
    target = source.with_name("parallel.mlir")
    options = "" if devices is None else f"=devices={Config({'devices': devices})['devices']}"
    return target, run_tool("epl-opt", source, f"--parallelize{options}", "-o", target).stderr


def _key(source: Path, options: object, config: Config) -> str:
    """All that the executable depends on: the model, the config from every source, the compiler and this CPU."""
    prefix = tools.prefix()
    files = [*prefix.glob("bin/epl-*"), *prefix.glob("lib/libepl*")]
    files += [Path(spec) for spec in (config["cluster.spec"], os.environ.get("EPL_CLUSTER_SPEC")) if spec]
    stamps = sorted((str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files if file.exists())
    variables = sorted(item for item in os.environ.items() if item[0].startswith("EPL_"))
    cpu = sorted(set(re.findall(r"^(?:model name|flags|Features)\s*:.*", Path("/proc/cpuinfo").read_text(), re.M)))
    return hashlib.sha256(source.read_bytes() + repr((options, stamps, variables, cpu)).encode()).hexdigest()[:32]


def _store(entry: Path, executable: Path, remarks: str) -> None:
    entry.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=entry.parent, prefix=".partial-") as name:
        shutil.copy(executable, Path(name, "model"))
        Path(name, "remarks").write_text(remarks, encoding="utf-8")
        shutil.rmtree(entry, ignore_errors=True)
        Path(name).rename(entry)
    entries = [each for each in entry.parent.iterdir() if re.fullmatch("[0-9a-f]{32}", each.name)]
    for old in sorted(entries, key=lambda each: each.stat().st_mtime)[:-MAX_CACHED]:
        shutil.rmtree(old)


def build(source: Path, config: Config, devices: int | None, flags: Sequence[str], cache: Path | None) -> Path:
    """Leaves the executable beside the source. The cache only saves time, so its failures are no errors."""
    executable, remarks = source.with_name("model"), None
    entry = cache and cache / _key(source, (devices, flags), config)
    if entry:
        with contextlib.suppress(OSError):
            shutil.copy(entry / "model", executable)
            remarks = (entry / "remarks").read_text(encoding="utf-8")
            os.utime(entry)
    if remarks is None:
        parallel, remarks = parallelize(source, devices)
        remarks += run_tool("epl-translate", parallel, *flags, "-o", executable).stderr
        if entry:
            with contextlib.suppress(OSError):
                _store(entry, executable, remarks)
    print(remarks, end="", file=sys.stderr)
    return executable
