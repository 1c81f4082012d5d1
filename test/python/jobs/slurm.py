"""A Slurm of two nodes, on the loopback of a network namespace that nothing else can reach."""

import contextlib
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from jobs.tagger import wait_until
from support import tools

SEARCH_PATH = os.environ["PATH"] + ":/usr/sbin"
SPACES = ["--net", "--uts", "--mount", "--pid"]

# The nodes claim more processors than this machine may have.
SETTINGS = """
ClusterName=test
SlurmctldHost=head(127.0.0.1)
SlurmUser=root
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
MessageTimeout=60
MailProg=/bin/true
StateSaveLocation={folder}
SlurmctldPidFile={folder}/head.pid
SlurmdPidFile={folder}/%n.pid
SlurmdSpoolDir=/dev/shm/spool
TmpFS=/dev/shm
NodeName=a NodeAddr=127.0.0.1 Port=7001 CPUs=16
NodeName=b NodeAddr=127.0.0.1 Port=7002 CPUs=16
PartitionName=all Nodes=a,b Default=YES
"""

# Slurm resolves no address while 127.0.0.1 is the only one. All daemons end with this script, which is process 1.
START = """
hostname head && ip link set lo up && ip address add 127.0.0.2/8 dev lo || exit
mount --bind slurm/hosts /etc/hosts || exit
slurmctld -D &
for node in a b; do
  unshare --uts --mount sh -c "hostname $node && mount -t tmpfs none /dev/shm && exec slurmd -D -N $node" &
done
echo
read -r _
"""


class Slurm:
    def __init__(self, holder, environment):
        self.holder, self.environment = holder, environment

    def command(self, *words):
        first = Path(f"/proc/{self.holder.pid}/task/{self.holder.pid}/children").read_text().split()[0]
        return ["nsenter", f"--target={first}", *SPACES, "env", f"--chdir={Path.cwd()}", *map(str, words)]

    def run(self, *words):
        options = {"capture_output": True, "text": True, "timeout": tools.TIMEOUT_SECONDS}
        return subprocess.run(self.command(*words), env=self.environment, **options)


@contextlib.contextmanager
def two_nodes():
    """Its files lie in "slurm", in the current folder."""
    for program in ("slurmctld", "slurmd", "srun", "ip"):
        if not shutil.which(program, path=SEARCH_PATH):
            pytest.skip(f"{program} is not installed")
    if os.geteuid() != 0:
        pytest.skip("only root can start Slurm's daemons")
    folder = Path("slurm").absolute()
    folder.mkdir()
    (folder / "slurm.conf").write_text(SETTINGS.format(folder=folder))
    (folder / "hosts").write_text("127.0.0.1 localhost head a b\n")
    environment = os.environ | {"PATH": SEARCH_PATH, "SLURM_CONF": str(folder / "slurm.conf")}
    # The nodes have no other network than the loopback, which Open MPI leaves alone by default.
    environment |= {"OMPI_MCA_pml": "ob1", "OMPI_MCA_btl_tcp_if_include": "lo"}
    command = ["unshare", *SPACES, "--mount-proc", "--kill-child", "sh", "-c", START]
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log) as holder,
    ):
        if not holder.stdout.readline():
            pytest.skip(f"the namespaces for Slurm cannot be made: {(folder / 'log').read_text()}")
        slurm = Slurm(holder, environment)
        plugins = slurm.run("srun", "--mpi=list")
        if "pmix_v" not in plugins.stdout + plugins.stderr:
            pytest.skip("this Slurm has no PMIx plugin")

        def is_up():
            if "fatal: " in (said := (folder / "log").read_text()):
                pytest.skip(f"Slurm cannot start: {said}")
            return slurm.run("sinfo", "--noheader", "--format=%D %t").stdout == "2 idle\n"

        wait_until(is_up, pause=0.3)
        yield slurm
