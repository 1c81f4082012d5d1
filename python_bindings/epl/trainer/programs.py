"""Runs the compiler, and keeps its executables for the next time."""

import contextlib
import hashlib
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from .. import tools
from ..config import Config
from ..errors import CompileError
from ..pytorch.libraries import with_advice

MAX_CACHED = 128


class Built(NamedTuple):
    remarks: str
    config: str  # With all that the planner chose, in MLIR's syntax.


def default_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "epl", "programs")


def run_tool(name: str, *arguments: str | Path) -> subprocess.CompletedProcess[str]:
    result = subprocess.run([tools.find(name), *arguments], capture_output=True, text=True, errors="replace")
    if result.returncode != 0:
        raise CompileError(result.stderr.strip() or f"{name} ended with status {result.returncode}")
    return result


def _key(source: Path, options: object, config: Config) -> str:
    """All that the executable depends on: the model, the config from every source, the compiler and this CPU."""
    prefix = tools.prefix()
    files = [*prefix.glob("bin/epl-*"), *prefix.glob("lib/libepl*")]
    files += [Path(spec) for spec in (config["cluster.spec"], os.environ.get("EPL_CLUSTER_SPEC")) if spec]
    stamps = sorted((str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files if file.exists())
    variables = sorted(item for item in os.environ.items() if item[0].startswith("EPL_"))
    cpu = sorted(set(re.findall(r"^(?:model name|flags|Features)\s*:.*", Path("/proc/cpuinfo").read_text(), re.M)))
    return hashlib.sha256(source.read_bytes() + repr((options, stamps, variables, cpu)).encode()).hexdigest()[:32]


def _store(entry: Path, executable: Path, built: Built) -> None:
    entry.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=entry.parent, prefix=".partial-") as name:
        shutil.copy(executable, Path(name, "model"))
        for field, text in built._asdict().items():
            Path(name, field).write_text(text, encoding="utf-8")
        shutil.rmtree(entry, ignore_errors=True)
        Path(name).rename(entry)
    entries = [each for each in entry.parent.iterdir() if re.fullmatch("[0-9a-f]{32}", each.name)]
    for old in sorted(entries, key=lambda each: each.stat().st_mtime)[:-MAX_CACHED]:
        shutil.rmtree(old)


def _recorded_config(parallel: Path) -> str:
    with parallel.open(encoding="utf-8") as file:
        header = next(line for line in file if line.lstrip().startswith("epl.model"))
    found = re.search(r' config (\{(?:"(?:[^"\\]|\\.)*"|[^}"])*\})', header)
    return found[1] if found else ""


@dataclass
class Compiler:
    config: Config
    devices: int | None
    flags: Sequence[str]  # For epl-translate.
    cache: Path | None

    def parallelize(self, source: Path, *options: str) -> tuple[Path, str]:
        """The ranks' programs, and the compiler's remarks."""
        target = source.with_name("parallel.mlir")
        if self.devices is not None:
            options += (f"devices={Config({'devices': self.devices})['devices']}",)
        flag = f"--parallelize={' '.join(options)}".removesuffix("=")
        return target, run_tool("epl-opt", source, flag, "-o", target).stderr

    def build(self, source: Path, *options: str, is_library: bool = False) -> Built:
        """Leaves the program beside the source. The cache only saves time, so its failures are no errors."""
        program, flags = source.with_name("model"), [*self.flags, *(["--shared"] if is_library else [])]
        entry = self.cache and self.cache / _key(source, (self.devices, options, flags), self.config)
        if entry:
            with contextlib.suppress(OSError):
                shutil.copy(entry / "model", program)
                os.utime(entry)
                return Built(*((entry / name).read_text(encoding="utf-8") for name in Built._fields))
        try:
            parallel, remarks = self.parallelize(source, *options)
            remarks += run_tool("epl-translate", parallel, *flags, "-o", program).stderr
        except CompileError as error:
            raise CompileError(with_advice(str(error))) from None
        built = Built(remarks, _recorded_config(parallel))
        if entry:
            with contextlib.suppress(OSError):
                _store(entry, program, built)
        return built
