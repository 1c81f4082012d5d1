"""How `tools/dev` comes by its environment. The package managers, pip and py-rattler are mocks."""

import pytest
from checkout import finish, quoted, script

MANAGERS = ["micromamba", "mamba", "conda"]

RATTLER = """
import os, shutil

class VirtualPackage:
    detect = list

async def solve(channels, packages, virtual_packages):
    if "missing" in packages:
        raise RuntimeError("no candidates for missing")
    print(*channels, *packages, file=open(os.environ["CALLS"], "a"))

async def install(records, prefix, show_progress):
    shutil.copytree(os.environ["TEMPLATE"], prefix)
"""

PIP = f"""
import pathlib, sys

target = pathlib.Path(sys.argv[sys.argv.index("--target") + 1])
target.mkdir()
(target / "rattler.py").write_text({RATTLER!r})
"""

BROKEN = "raise SystemExit(1)"


@pytest.fixture(autouse=True)
def new_machine(checkout):
    del checkout.variables["EPL_ENV"]
    checkout.variables |= {"CALLS": str(checkout.folder / "calls"), "TEMPLATE": str(checkout.prefix)}
    (checkout.folder / "calls").touch()
    mock_python(checkout, pip=BROKEN, venv=BROKEN)


def mock_python(checkout, **modules):
    checkout.variables["PYTHONPATH"] = str(checkout.root / "mocks")
    for name, text in modules.items():
        checkout.write(f"mocks/{name}.py", text)


def mock_manager(path, then=""):
    script(path, f'echo "${{0##*/}} $*" >> "$CALLS"; echo chatter; /bin/cp -r "$TEMPLATE" "$4"; {then}')


def calls(checkout):
    return (checkout.folder / "calls").read_text().splitlines()


def environments(checkout):
    return [path for path in checkout.cache.iterdir() if path.is_dir()]


@pytest.mark.parametrize("first", range(len(MANAGERS)))
def test_the_first_manager_creates_it_once_from_conda_forge(checkout, first):
    for name in MANAGERS[first:]:
        mock_manager(checkout.bin / name)
    assert checkout.dev("run", "greet")[0] == "hello\n"
    checkout.dev("run", "greet")
    [prefix] = environments(checkout)
    flags = f"--yes --prefix {prefix} --override-channels --channel conda-forge"
    assert calls(checkout) == [f"{MANAGERS[first]} create {flags} cmake=4.4 ninja"]


def test_a_manager_known_only_to_its_shell_hook(checkout):
    mock_manager(checkout.folder / "hidden/conda")
    checkout.variables["CONDA_EXE"] = str(checkout.folder / "hidden/conda")
    assert checkout.dev("run", "greet")[0] == "hello\n"


def test_a_half_made_environment_is_made_again(checkout):
    mock_manager(checkout.bin / "micromamba", 'echo > "$4/debris"; exit 1')
    assert "micromamba could not create the environment" in checkout.dev("run", "greet", status=1)[1]
    mock_manager(checkout.bin / "micromamba")
    checkout.dev("run", "greet")
    [prefix] = environments(checkout)
    assert len(calls(checkout)) == 2
    assert not (prefix / "debris").exists()


WITH_PIP = "dependencies:\n  - cmake=4.4\n  - pip:\n      - onnx==1.*  # A comment\n      - six\n"


def mock_environment_pip(checkout, status=0):
    script(checkout.prefix / "bin/python", f'echo "python $*" >> "$CALLS"; exit {status}')
    mock_manager(checkout.bin / "micromamba")


def test_the_pip_list_is_installed_last_and_from_wheels(checkout):
    mock_environment_pip(checkout)
    checkout.write("environment.yml", WITH_PIP)
    checkout.dev("run", "greet")
    checkout.dev("run", "greet")
    create, install = calls(checkout)
    assert create.endswith("conda-forge cmake=4.4")
    assert install == "python -m pip install --only-binary=:all: onnx==1.* six"
    checkout.write("environment.yml", WITH_PIP.replace("1.*", "2.*"))
    checkout.dev("run", "greet")
    assert len(environments(checkout)) == 2


def test_an_environment_whose_pip_failed_is_made_again(checkout):
    checkout.write("environment.yml", WITH_PIP)
    mock_environment_pip(checkout, status=1)
    assert "pip could not install onnx==1.*, six" in checkout.dev("run", "greet", status=1)[1]
    mock_environment_pip(checkout)
    assert checkout.dev("run", "greet")[0] == "hello\n"
    assert len(calls(checkout)) == 4


def test_other_packages_get_another_environment_but_other_comments_do_not(checkout):
    mock_manager(checkout.bin / "micromamba")
    checkout.dev("build")
    checkout.write("environment.yml", "# New\ndependencies:\n- cmake=4.4\n- ninja\n")
    checkout.dev("build")
    assert len(environments(checkout)) == 1
    checkout.write("environment.yml", "dependencies:\n- cmake=4.5\n- ninja\n")
    checkout.dev("build")
    assert len(environments(checkout)) == 2


def test_commands_at_once_create_one_environment(checkout):
    mock_manager(checkout.bin / "micromamba", "/bin/sleep 0.5")
    for process in [checkout.start("run", "greet") for _ in range(3)]:
        assert finish(process)[0] == "hello\n"
    assert len(calls(checkout)) == 1


def test_without_a_manager_rattler_creates_it(checkout):
    mock_python(checkout, pip=PIP)
    assert checkout.dev("run", "greet")[0] == "hello\n"
    assert calls(checkout) == ["conda-forge cmake=4.4 ninja"]
    assert len(environments(checkout)) == 1


def test_without_pip_a_virtual_environment_installs_rattler(checkout):
    checkout.write("inner/pip.py", PIP)
    python = f'PYTHONPATH={quoted(checkout.root / "inner")} exec {quoted(checkout.prefix / "bin/python")} "$@"'
    script(checkout.folder / "venv/bin/python", python)
    mock_python(checkout, venv=f"import shutil, sys; shutil.copytree({str(checkout.folder / 'venv')!r}, sys.argv[1])")
    assert checkout.dev("run", "greet")[0] == "hello\n"


def test_a_failure_of_rattler_gives_its_reason(checkout):
    mock_python(checkout, pip=PIP)
    checkout.write("environment.yml", "dependencies:\n- missing\n")
    errors = checkout.dev("demo", status=1)[1]
    assert "no candidates for missing" in errors
    assert "install micromamba" in errors.splitlines()[-1]


def test_with_no_way_at_all_one_line_says_what_to_install(checkout):
    output, errors = checkout.dev("demo", status=1)
    assert output == ""
    [line] = errors.splitlines()
    assert "install micromamba, mamba or conda" in line


def test_epl_env_must_be_an_environment(checkout):
    checkout.variables["EPL_ENV"] = "elsewhere"
    assert f"{checkout.folder}/elsewhere has no bin/cmake" in checkout.dev("build", status=1)[1]


@pytest.mark.parametrize(
    ("text", "message"), [("dependencies:\n- npm:\n  - six\n", "not '- npm:'"), ("name: epl\n", "no dependencies")]
)
def test_a_list_that_it_cannot_read_is_refused(checkout, text, message):
    checkout.write("environment.yml", text)
    assert message in checkout.dev("build", status=1)[1]
