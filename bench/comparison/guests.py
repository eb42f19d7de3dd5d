"""Runs a command on the first of two Soft-RoCE guests, whose MPI launchers can then start ranks on the second.

It takes two, because Soft-RoCE passes packets within a host where no counter of bytes sees them.
"""

import os
import socket
import subprocess
import sys
import time
from pathlib import Path

HOSTS = ["guest0", "guest1"]
OUTPUT = "/rdma-vm/out"
PORT, TIMEOUT = 7000, 3600
AGENT = f'#!/bin/bash\nexec 3<>/dev/tcp/$1/{PORT} && echo "${{*:2}}" >&3 && exec cat <&3\n'  # in place of ssh


def run(command: list[str], output: Path) -> None:
    """What the command writes to OUTPUT ends up in `output`."""
    machines = ["--guests", "2", "--memory", "2048", "--timeout", str(TIMEOUT), "--out", str(output)]
    script = Path(__file__).resolve()
    subprocess.run(
        [script.parents[2] / "scripts/rdma-vm", *machines, "--", sys.executable, "-I", script, *command], check=True
    )


def serve() -> None:
    """Runs the line that each connection brings, until one is empty. Only the other guest is on this network."""
    with socket.create_server((HOSTS[1], PORT)) as server:
        while True:
            with server.accept()[0] as connection, connection.makefile() as lines:
                if not (line := lines.readline()):
                    return
                subprocess.Popen(["bash", "-c", line], stdout=connection.fileno(), stderr=subprocess.STDOUT)


def connect() -> socket.socket:
    for _ in range(120):
        try:
            return socket.create_connection((HOSTS[1], PORT))
        except OSError:
            time.sleep(1)
    sys.exit("the second guest does not answer")


def lead(command: list[str]) -> int:
    with connect() as first:
        first.sendall(b"true\n")
    status = subprocess.call(command)
    connect().close()
    return status


if __name__ == "__main__":
    os.environ["HWLOC_PLUGINS_PATH"] = "/none"  # the search for hardware is slow under emulation
    agent = Path("/dev/shm/on-guest")
    agent.write_text(AGENT)
    agent.chmod(0o755)
    os.environ.update(PRTE_MCA_plm_ssh_agent=str(agent), HYDRA_LAUNCHER="rsh", HYDRA_LAUNCHER_EXEC=str(agent))
    if os.environ["RDMA_VM_INDEX"] == "0":
        sys.exit(lead(sys.argv[1:]))
    serve()
