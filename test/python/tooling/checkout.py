"""A tiny project with the real `tools/dev`, a cache of its own, and nothing on PATH but what a test puts there."""

import shlex
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]

PROJECT = {
    "environment.yml": "dependencies:\n  # Tools\n  - cmake=4.4\n  - ninja  # any\n",
    "CMakeLists.txt": """
        cmake_minimum_required(VERSION 3.28)
        project(tiny LANGUAGES NONE)
        add_subdirectory(tools)
        add_subdirectory(python_bindings)
        add_custom_command(OUTPUT unit/suite COMMAND /bin/cp ${PROJECT_SOURCE_DIR}/suite unit DEPENDS suite VERBATIM)
        add_custom_target(tests ALL DEPENDS unit/suite)
    """,
    # Two builds at once would fail to make the same folder.
    "tools/CMakeLists.txt": """
        add_custom_command(OUTPUT ../bin/greet DEPENDS greet VERBATIM
          COMMAND /bin/mkdir busy
          COMMAND /bin/sh ${CMAKE_CURRENT_SOURCE_DIR}/compile
          COMMAND /bin/cp ${CMAKE_CURRENT_SOURCE_DIR}/greet ../bin
          COMMAND /bin/rmdir busy)
        add_custom_target(product ALL DEPENDS ../bin/greet)
    """,
    "tools/compile": "echo compiling",
    "python_bindings/CMakeLists.txt": 'file(WRITE ${PROJECT_BINARY_DIR}/python/built.py "")',
}


def script(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


def quoted(path):
    return shlex.quote(str(path))


class Checkout:
    def __init__(self, folder):
        self.folder = folder
        self.root = folder / "a checkout"
        self.cache = folder / "a cache" / "epl"
        self.bin = folder / "bin"
        self.prefix = self.make_environment("an environment")
        shutil.copytree(ROOT / "tools/devtool", self.root / "tools/devtool")
        shutil.copy(ROOT / "tools/dev", self.root / "tools")
        for name, text in PROJECT.items():
            self.write(name, text)
        script(self.root / "tools/greet", "echo hello")
        script(self.root / "suite", "")
        self.variables = {"PATH": str(self.bin), "XDG_CACHE_HOME": str(self.cache.parent), "EPL_ENV": str(self.prefix)}

    def make_environment(self, name):
        prefix = self.folder / name
        (prefix / "bin").mkdir(parents=True)
        for tool in ("cmake", "ninja", "python"):
            script(prefix / "bin" / tool, f'exec {quoted(shutil.which(tool))} "$@"')
        return prefix

    def write(self, name, text):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_text(text)

    def start(self, *arguments):
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        command = [sys.executable, self.root / "tools/dev", *arguments]
        return subprocess.Popen(command, cwd=self.folder, env=self.variables, text=True, **pipes)

    def dev(self, *arguments, status=0, text=""):
        """Returns what the command wrote to standard output and standard error."""
        return finish(self.start(*arguments), status, text)


def finish(process, status=0, text=""):
    output, errors = process.communicate(text, timeout=120)
    assert process.returncode == status, output + errors
    assert "Traceback" not in errors
    return output, errors
