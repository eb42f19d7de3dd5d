"""The race of bench/compare --hosts. MPICH is left out, as it never yields its core."""

import csv
from functools import partial
from pathlib import Path
from typing import TextIO

from .cases import FIELDS, Match, in_one_process, play_rounds
from .cluster import Cluster
from .contenders import CONDA, UCC, Command, compile_for, intel_environment

LAYOUTS = ["4x3", "012301230123", "3x8", "6x1", "0000001112"]
CALLS = ["allreduce", "reduce", "broadcast", "allgather", "alltoall", "reduce_scatter", "gather", "scatter"]
SIZES = [256, 32 << 10, 2 << 20]
RIVALS = {"openmpi4": "Open MPI 4", "openmpi5": "Open MPI 5", "ucc": "UCC", "impi": "Intel MPI"}
TIMEOUT = 1800


def launcher(rival: str, cluster: Cluster, folder: Path) -> Command:
    """Makes the hosts, and starts what follows it on them. It keeps a file in `folder`."""
    hosts, ranks = folder / f"hosts-{cluster.layout}", ["-np", str(len(cluster.hosts))]
    hosts.write_text(cluster.host_file())
    if rival == "impi":
        settings = "FI_PROVIDER=tcp I_MPI_WAIT_MODE=1 I_MPI_THREAD_YIELD=2 I_MPI_PIN=0".split()
        mpiexec = [f"{CONDA}/impi/bin/mpiexec", *"-bootstrap ssh -bootstrap-exec /run/bin/on-host".split()]
        words = [*intel_environment(), f"FI_PROVIDER_PATH={CONDA}/impi/lib", *settings, *mpiexec]
        return cluster.around([*words, "-machinefile", str(hosts), *ranks])
    fifth = "--mca plm_ssh_agent on-host --prtemca plm_ssh_no_tree_spawn 1 --map-by seq"
    options = {
        "openmpi4": "--mca plm_rsh_agent on-host --mca plm_rsh_no_tree_spawn 1 --mca rmaps seq --mca pml ob1",
        "openmpi5": f"{fifth} --mca pml ob1 --mca btl self,sm,tcp",
        "ucc": f"{fifth} -x UCX_TLS=sysv,self,tcp -x UCX_NET_DEVICES=eth0 -x UCC_CLS=basic,hier {UCC}",
    }[rival] + " --allow-run-as-root --mca mpi_yield_when_idle 1 --bind-to none"
    mpirun = "mpirun.openmpi" if rival == "openmpi4" else f"{CONDA / rival}/bin/mpirun"
    return cluster.around([mpirun, *options.split(), "--hostfile", str(hosts), *ranks])


def measure(
    build: Path,
    clusters: list[Cluster],
    rivals: list[str],
    calls: list[str],
    sizes: list[int],
    rounds: int,
    file: TextIO,
) -> None:
    folder = build / "compare"
    folder.mkdir(exist_ok=True)
    for rival in rivals:
        compile_for(rival, "across.c", folder / f"across-{rival}")
    csv.writer(file, lineterminator="\n").writerow(FIELDS)
    for cluster in clusters:
        matches = []
        for rival in rivals:
            program = [f"{build}/tutti-run", f"{folder}/across-{rival}", ",".join(calls), *map(str, sizes)]
            command = launcher(rival, cluster, folder) + program
            matches.append(Match(RIVALS[rival], partial(in_one_process, command, TIMEOUT)))
        play_rounds(f"{cluster.layout} {cluster.rate}", matches, rounds, file)
