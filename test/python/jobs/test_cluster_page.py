"""The commands of docs/cluster.md run as they are printed, and the examples that it links work."""

import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml
from safetensors.numpy import load_file

from jobs.hosts import two_hosts
from jobs.slurm import two_nodes
from jobs.tagger import finish, last_step, wait_until
from jobs.workers import Workers, free_ports
from support import tools

ROOT = Path(__file__).parents[3]
EXAMPLES = ROOT / "examples/cluster"
BLOCKS = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/cluster.md").read_text(), re.DOTALL)
ONE_DEVICE, ONE_MACHINE, *ON_HOSTS = (block for block in BLOCKS if "sbatch" not in block)
[ON_SLURM] = (block for block in BLOCKS if "sbatch" in block)


def shell(script):
    return ["sh", "-ec", script]


def check_weights(folder, expected):
    trained = load_file(folder / "trained.safetensors")
    for name, value in expected.items():
        np.testing.assert_allclose(trained[name], value, atol=2e-6)


@pytest.fixture(scope="module")
def first_sections(tagger, tmp_path_factory):
    """The folder that they leave, and the weights of one device."""
    folder = tmp_path_factory.mktemp("page")
    (folder / "out").mkdir()
    for name in ("out/model.mlir", "out/weights.safetensors", "data.safetensors"):
        shutil.copy(tagger.folder / Path(name).name, folder / name)
    shutil.copy(EXAMPLES / "train.sbatch", folder)
    expected = None
    for block in (ONE_DEVICE, ONE_MACHINE):
        finish(shell(block), cwd=folder)
        expected = expected or load_file(folder / "trained.safetensors")
        check_weights(folder, expected)
        shutil.rmtree(folder / "run")
        (folder / "trained.safetensors").unlink()
    return folder, expected


@pytest.fixture
def expected(first_sections, tmp_path):
    shutil.copytree(first_sections[0], tmp_path, dirs_exist_ok=True)
    return first_sections[1]


@pytest.mark.parametrize("block", ON_HOSTS, ids=lambda block: re.search(r"\w+", block).group())
def test_two_hosts_match_one_device(expected, block):
    lines = block.splitlines()
    # The tests are root in their namespaces.
    variables = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    with two_hosts(("a", "b")) as hosts, Workers() as job:
        for host, other in [("near", "b"), ("far", "a")] if "# on b" in block else [("near", "b")]:
            script = "\n".join(line for line in lines if not line.endswith(f"# on {other}"))
            job.start(host, hosts.on(host, *shell(script)), hosts.environment | variables)
        assert not any(job.wait(*job.processes)), [job.said(host) for host in job.processes]
        assert "idle" not in job.said("near")
        hosts.check_nothing_is_left([])
    check_weights(Path(), expected)


def test_the_pods_of_the_kubernetes_job_match_one_device(expected):
    service, job = yaml.safe_load_all((EXAMPLES / "job.yaml").read_text())
    name, count, pod = job["metadata"]["name"], job["spec"]["completions"], job["spec"]["template"]["spec"]
    [container] = pod["containers"]
    assert (service["spec"]["selector"], service["metadata"]["name"]) == ({"job-name": name}, pod["subdomain"])
    assert job["spec"]["parallelism"] == count
    [port] = free_ports(1)
    with Workers() as pods:
        for index in range(count):
            variables = {each["name"]: each.get("value", str(index)) for each in container["env"]}
            assert variables["MASTER_ADDR"] == f"{name}-0.{pod['subdomain']}"
            pods.start(index, container["command"], variables | {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)})
        assert not any(pods.wait(*range(count))), pods.said(0)
    check_weights(Path(), expected)


def test_slurm_runs_the_job_and_queues_it_again(expected):
    with two_nodes() as slurm:
        done = slurm.run(*shell(ON_SLURM))
        assert done.returncode == 0, done.stderr + Path("slurm-1.out").read_text()
        check_weights(Path(), expected)

        done = slurm.run("srun", "--mpi=none", "--ntasks=4", "./train.sh")
        assert done.returncode == 1
        assert done.stderr.count("use Open MPI's mpirun, srun --mpi=pmix, or no launcher") == 1

        endless = ["./model", "train", "--data", "data.safetensors", "--steps", 10**9, "--checkpoint-dir", "run"]
        number = slurm.run("sbatch", "--parsable", "train.sbatch", *endless, "--log", "log").stdout.strip()
        wait_until(lambda: last_step("log") > 20)
        # As Slurm does before the time limit.
        slurm.run("scancel", "--signal=USR1", number)
        wait_until(lambda: "Restarts=1" in slurm.run("scontrol", "show", "job", number).stdout, pause=0.3)
        assert tools.read_log("log")[-1]["event"] == "checkpoint"
        assert max(os.listdir("run")) == f"step-{last_step('log'):09}"
