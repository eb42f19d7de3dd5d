"""A private Slurm, with a node in each of the two namespaces of hosts.py, and nothing outside them."""

from __future__ import annotations

import contextlib
import os
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from hosts import Hosts
from job import HANG, now

PROGRAMS = "munged", "slurmctld", "slurmd", "srun"
CONFIGURATION = """ClusterName=private
SlurmctldHost=left(192.0.2.1)
AuthInfo=socket={folder}/munge
SlurmUser=root
StateSaveLocation={folder}
SlurmdSpoolDir={folder}/%n
SlurmctldPidFile={folder}/controller.pid
SlurmdPidFile={folder}/%n.pid
SlurmdLogFile={folder}/log
TmpFS={folder}/%n
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
ReturnToService=2
NodeName=left NodeAddr=192.0.2.1 CPUs=16
NodeName=right NodeAddr=192.0.2.2 CPUs=16
PartitionName=all Nodes=ALL Default=YES State=UP
"""


@contextlib.contextmanager
def slurm_on(hosts: Hosts, more_configuration: str = "") -> Iterator[str]:
    """Gives the assignment that points Slurm's commands at it."""
    with contextlib.ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        folder.chmod(0o755)
        (folder / "slurm.conf").write_text(CONFIGURATION.format(folder=folder) + more_configuration)
        (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")  # unlike v2, it touches nothing until used
        (folder / "key").touch(0o600)
        (folder / "key").write_bytes(os.urandom(128))
        setting = f"SLURM_CONF={folder}/slurm.conf"
        log = cleanup.enter_context((folder / "log").open("a"))

        def start(host: int, *command: str) -> None:
            daemon = subprocess.Popen([*hosts.on(host, "env"), setting, *command], stdout=log, stderr=log)
            cleanup.callback(daemon.wait)
            cleanup.callback(daemon.kill)

        def wait_until(*command: str, prints: str) -> None:
            end, line = now() + HANG, [*hosts.on(0, "env"), setting, *command]
            while prints not in subprocess.run(line, capture_output=True, text=True, check=False, timeout=HANG).stdout:
                assert now() < end, (folder / "log").read_text()
                time.sleep(0.1)

        files = f"--key-file={folder}/key", f"--pid-file={folder}/munge.pid", f"--seed-file={folder}/seed"
        start(0, "munged", "--foreground", "--force", f"--socket={folder}/munge", *files)
        wait_until("munge", "--no-input", f"--socket={folder}/munge", prints="MUNGE")
        start(0, "slurmctld", "-D", "-c")
        wait_until("scontrol", "ping", prints="UP")
        for host in 0, 1:
            start(host, "slurmd", "-D")
        wait_until("sinfo", "--noheader", "--format=%D %t.", prints="2 idle.")
        try:
            yield setting
        except BaseException:  # steps would outlive their daemons
            print((folder / "log").read_text()[-4000:])
            wait_until("sh", "-c", 'scancel --user=root; echo "[$(squeue --noheader)]"', prints="[]")
            raise
