"""The command line of `tools/dev`."""

from __future__ import annotations

import argparse
import os
import signal
import sys
from collections.abc import Mapping

from . import checks, environment
from .build import EVERYTHING, PRODUCT, build
from .host import ROOT, Failure, say


def _parse(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tools/dev", description="Each command does the set-up that it needs.")
    commands = parser.add_subparsers(dest="name", required=True)
    commands.add_parser("demo", help="train a convnet on handwritten digits, on two ranks")
    test = commands.add_parser("test", help="run every test")
    test.add_argument("--quick", action="store_true", help="run only a few of the Python tests")
    test.add_argument("--require-cuda", action="store_true", help="fail if the CUDA tests would be skipped")
    run = commands.add_parser("run", help="run a command with the tools on PATH and epl importable")
    run.add_argument("command", nargs="+", metavar="COMMAND")
    commands.add_parser("build", help="build the product and the unit tests")
    kit = commands.add_parser("gpu-kit", help="make a folder that checks and times the CUDA target on a GPU")
    kit.add_argument("folder", nargs="?", default="gpu-kit", help="a new folder; by default %(default)s")
    kit.add_argument("--arch", default="sm_80,sm_90", help="the GPUs to make cubins for; by default %(default)s")
    commands.add_parser("lint", help="run clang-format, clang-tidy, ruff and mypy, and look for cycles of includes")
    commands.add_parser("format", help="reformat the sources")
    if arguments[:1] == ["run"]:
        # The command's own flags and `--` must reach it, and argparse would take some.
        command = arguments[2:] if arguments[1:2] == ["--"] else arguments[1:]
        if command and not command[0].startswith("-"):
            return argparse.Namespace(name="run", command=command)
    return parser.parse_args(arguments)


def _become(command: list[str], variables: Mapping[str, str]) -> int:
    """Replaces this process. If it cannot, returns the status that a shell would."""
    # Python ignores these, and the command would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(command[0], command, variables)
    except (FileNotFoundError, ValueError):
        say(f"{command[0]}: command not found")
        return 127
    except OSError as error:
        say(f"{command[0]}: {error.strerror}")
        return 126


def _dispatch(options: argparse.Namespace) -> int:
    if sys.platform != "linux":
        raise Failure("EPL builds only on Linux")
    prefix = environment.ensure()
    variables = environment.activated(prefix)
    if options.name == "format":
        checks.reformat(variables)
    elif options.name in ("run", "demo"):
        build(prefix, PRODUCT)
        command = options.command if options.name == "run" else ["python", str(ROOT / "examples/digits.py")]
        return _become(command, variables)
    else:
        build(prefix, EVERYTHING)
        if options.name == "test":
            checks.test(variables, options.quick, options.require_cuda)
        elif options.name == "lint":
            checks.lint(variables)
        elif options.name == "gpu-kit":
            script = str(ROOT / "test/gpu/make_kit.py")
            return _become(["python", script, f"--arch={options.arch}", "--", options.folder], variables)
    return 0


def main(arguments: list[str]) -> int:
    try:
        return _dispatch(_parse(arguments))
    except (Failure, OSError) as error:
        say(str(error))
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
