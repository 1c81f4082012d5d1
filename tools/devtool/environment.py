"""Finds or creates the conda environment of environment.yml."""

from __future__ import annotations

import hashlib
import os
import re
import shutil
import sys
import tempfile
from pathlib import Path

from .host import BUILD, ROOT, Failure, cache_folder, capture, locked, say, set_up

RATTLER = "py-rattler>=0.25,<0.31"
# From release 22 on, clang-tidy does not search other projects' headers, which makes it several times as fast.
CLANG_TIDY = ["clang-tools=22.1", "clang-22"]  # The compiler brings the headers of intrinsics.


def requirements() -> tuple[list[str], list[str]]:
    """The conda packages, and those for pip, which come last. The standard library reads no YAML."""
    text = (ROOT / "environment.yml").read_text(encoding="utf-8")
    conda: list[str] = []
    pip: list[str] = []
    found = conda
    for line in ("\n" + text).partition("\ndependencies:")[2].splitlines():
        entry = line.partition("#")[0].strip()
        if entry == "- pip:":
            found = pip
        elif re.fullmatch(r"- \w[^:]*", entry):
            found.append(entry[2:])
        elif entry:
            raise Failure(f"environment.yml: expected '- PACKAGE=VERSION' after 'dependencies:', not '{entry}'")
    if not conda:
        raise Failure("environment.yml lists no dependencies")
    return conda, pip


def _package_manager() -> str | None:
    # Their shell hooks define a function and one of these variables, and may leave PATH alone.
    names = ["micromamba", "mamba", "conda", os.environ.get("MAMBA_EXE", ""), os.environ.get("CONDA_EXE", "")]
    return next(filter(None, map(shutil.which, filter(None, names))), None)


def _install_rattler(folder: Path) -> bool:
    install: list[str | Path] = ["-m", "pip", "install", "--only-binary=:all:", "--target", folder / "site", RATTLER]
    if capture([sys.executable, *install])[0]:
        return True
    # Some systems' Python has no pip outside a virtual environment.
    venv = folder / "venv"
    return capture([sys.executable, "-m", "venv", venv])[0] and capture([venv / "bin/python", *install])[0]


def _create_with_rattler(prefix: Path, packages: list[str]) -> bool:
    with tempfile.TemporaryDirectory(dir=prefix.parent) as scratch:
        if not _install_rattler(Path(scratch)):
            raise Failure("install micromamba, mamba or conda: none is on PATH, and pip could not install py-rattler")
        say(f"creating {prefix} with py-rattler")
        script = Path(__file__).with_name("create_with_rattler.py")
        variables = {**os.environ, "PYTHONPATH": str(Path(scratch, "site"))}
        return set_up([sys.executable, script, prefix, *packages], variables)


def _create(prefix: Path, packages: list[str]) -> None:
    manager = _package_manager()
    if manager is None:
        if not _create_with_rattler(prefix, packages):
            raise Failure("py-rattler could not create the environment; install micromamba, mamba or conda")
        return
    say(f"creating {prefix} with {Path(manager).name}")
    channel = ["--override-channels", "--channel", "conda-forge"]
    if not set_up([manager, "create", "--yes", "--prefix", prefix, *channel, *packages]):
        raise Failure(f"{manager} could not create the environment")


def ensure() -> Path:
    """The folder of a whole environment."""
    if os.environ.get("EPL_ENV"):
        prefix = Path(os.environ["EPL_ENV"]).resolve()
        if not (prefix / "bin/cmake").exists():
            raise Failure(f"EPL_ENV must name an environment made from environment.yml, but {prefix} has no bin/cmake")
        return prefix
    return _ensure("env", *requirements())


def clang_tidy() -> Path:
    """It has an environment of its own, since LLVM's packages admit no other release beside them."""
    return _ensure("tidy", CLANG_TIDY, []) / "bin/clang-tidy"


def _ensure(name: str, packages: list[str], from_pip: list[str]) -> Path:
    key = hashlib.sha256("\n".join(sorted(packages + from_pip)).encode()).hexdigest()[:12]
    prefix = cache_folder() / f"{name}-{key}"
    # An environment cannot be moved into place, since its files hold its path. A last file marks it whole.
    whole = prefix / ".whole"
    if not whole.exists():
        with locked(prefix.with_suffix(".lock")):
            if not whole.exists():
                if prefix.exists():
                    shutil.rmtree(prefix)
                _create(prefix, packages)
                install: list[str | Path] = [prefix / "bin/python", "-m", "pip", "install", "--only-binary=:all:"]
                if from_pip and not set_up([*install, *from_pip], activated(prefix)):
                    raise Failure(f"pip could not install {', '.join(from_pip)}")
                whole.touch()
    return prefix


def activated(prefix: Path) -> dict[str, str]:
    """The caller's variables, with the build and the environment ahead on the search paths."""

    def search_path(name: str, *folders: Path) -> str:
        return os.pathsep.join(filter(None, [*map(str, folders), os.environ.get(name)]))

    variables = {
        **os.environ,
        "PATH": search_path("PATH", BUILD / "bin", prefix / "bin", prefix / "libexec/llvm"),
        "PYTHONPATH": search_path("PYTHONPATH", BUILD / "python"),
        "CONDA_PREFIX": str(prefix),
        # Packages in ~/.local would hide the environment's.
        "PYTHONNOUSERSITE": "1",
    }
    variables.pop("PYTHONHOME", None)
    return variables
