"""`tools/dev run`, `build` and `test`, with real CMake and Ninja on a tiny project."""

import signal

import pytest
from checkout import finish, script


def test_run_builds_only_the_product_and_then_is_silent(checkout):
    output, errors = checkout.dev("run", "greet")
    assert output == "hello\n"
    assert "compiling" in errors
    assert not (checkout.root / "build/unit/suite").exists()
    assert checkout.dev("run", "greet") == ("hello\n", "")
    script(checkout.root / "tools/greet", "echo changed")
    assert checkout.dev("run", "greet")[0] == "changed\n"


def test_run_keeps_the_callers_folder_modules_arguments_and_input(checkout):
    checkout.write("mine/own.py", "")
    checkout.variables["PYTHONPATH"] = str(checkout.root / "mine")
    program = "import built, own, os, sys; print(os.getcwd(), sys.argv[1:], input())"
    arguments = ["--help", "--", "two words", "$HOME", ""]
    output, _ = checkout.dev("run", "python", "-c", program, *arguments, text="typed\n")
    assert output == f"{checkout.folder} {arguments} typed\n"


def test_run_ends_as_its_command_does(checkout):
    checkout.dev("run", "--", "/bin/sh", "-c", "exit 7", status=7)
    checkout.dev("run", "/bin/sh", "-c", "kill -PIPE $$", status=-signal.SIGPIPE)
    assert checkout.dev("run", "absent", status=127) == ("", "tools/dev: absent: command not found\n")
    assert "Permission denied" in checkout.dev("run", checkout.root / "environment.yml", status=126)[1]


@pytest.mark.parametrize("arguments", [[], ["run"], ["tset"], ["test", "--slow"]])
def test_bad_usage_sets_nothing_up(checkout, arguments):
    assert "usage: tools/dev" in checkout.dev(*arguments, status=2)[1]
    assert not (checkout.root / "build").exists()


def test_runs_at_once_build_once(checkout):
    checkout.write("tools/compile", "echo compiling; /bin/sleep 0.5")
    results = [finish(process) for process in [checkout.start("run", "greet") for _ in range(3)]]
    assert [output for output, _ in results] == ["hello\n"] * 3
    assert sum("compiling" in errors for _, errors in results) == 1


def test_a_running_command_holds_no_lock(checkout):
    running = checkout.start("run", "/bin/sh", "-c", "echo started; read line")
    assert running.stdout.readline() == "started\n"
    assert checkout.dev("run", "greet") == ("hello\n", "")
    finish(running, text="\n")


@pytest.mark.parametrize(
    ("name", "message"), [("tools/compile", "the build failed"), ("CMakeLists.txt", "could not configure")]
)
def test_a_broken_build_runs_nothing(checkout, name, message):
    checkout.write(name, "nonsense(")
    output, errors = checkout.dev("run", "/bin/echo", "ran", status=1)
    assert output == ""
    assert message in errors.splitlines()[-1]


def test_a_moved_checkout_is_configured_again(checkout):
    checkout.dev("build")
    checkout.root = checkout.root.rename(checkout.folder / "moved")
    script(checkout.root / "tools/greet", "echo moved")
    assert checkout.dev("run", "greet")[0] == "moved\n"


def test_another_environment_leaves_nothing_of_the_first_in_the_configuration(checkout):
    checkout.dev("build")
    cache = checkout.root / "build/CMakeCache.txt"
    assert str(checkout.prefix) in cache.read_text()
    checkout.variables["EPL_ENV"] = str(checkout.make_environment("other"))
    checkout.dev("build")
    assert str(checkout.prefix) not in cache.read_text()


def test_another_toolchains_flags_reach_the_command_but_not_the_build(checkout):
    checkout.variables["CXXFLAGS"] = "-Iforeign"
    checkout.write("tools/compile", 'echo "flags [$CXXFLAGS]"')
    output, errors = checkout.dev("run", "/bin/sh", "-c", 'echo "$CXXFLAGS"')
    assert output == "-Iforeign\n"
    assert "flags []" in errors


@pytest.mark.parametrize("failing", [None, "suite", "lit", "pytest"])
def test_test_runs_every_suite_and_fails_with_any(checkout, failing):
    for path in (checkout.root / "suite", checkout.prefix / "bin/lit", checkout.prefix / "bin/pytest"):
        script(path, f"echo {path.name}; exit {int(path.name == failing)}")
    output, errors = checkout.dev("test", status=int(failing is not None))
    assert output.split() == ["suite", "lit", "pytest"]
    assert failing is None or errors.endswith(f"failed: {failing}\n")


def test_test_says_when_it_skips_the_cuda_tests(checkout):
    for name in ("lit", "pytest"):
        script(checkout.prefix / "bin" / name, "")
    assert "the CUDA tests were skipped" in checkout.dev("test")[1]
    assert "the CUDA tests cannot run" in checkout.dev("test", "--require-cuda", status=1)[1]
    checkout.write("build/lib/epl_cuda_kernels.bc", "")
    assert "CUDA" not in checkout.dev("test", "--require-cuda")[1]


def test_test_fails_without_unit_tests(checkout):
    (checkout.root / "suite").chmod(0o644)
    assert "no unit tests" in checkout.dev("test", status=1)[1]
