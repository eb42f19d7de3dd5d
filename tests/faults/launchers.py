"""Plain tutti_init under real launchers, across the two hosts of hosts.py, with no address or secret given."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import signal
import subprocess
from collections.abc import Iterator
from pathlib import Path

import pytest
from hosts import Hosts
from job import HANG
from networks import PROBE, SLOW, Switches
from slurm import PROGRAMS, slurm_on

HERE = Path(__file__).resolve().parent
CONDA = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "tutti/conda"
BESIDE_MPI = (
    "mpi-init sum mpi-sum sum mpi-sum mpi-finalize",
    "sum mpi-init mpi-sum destroy mpi-finalize sum",
)
# Stands where ssh would: the launchers' daemons are real.
AGENT = """#!/bin/sh
while [ "${{1#-}}" != "$1" ]; do shift; done
case $1 in left) holder={0} ;; *) holder={1} ;; esac
shift
exec nsenter --target=$holder --net --uts --mount sh -c "$*"
"""


def need(*programs: object) -> None:
    for program in programs:
        if not shutil.which(str(program)):
            pytest.skip(f"{program} is not installed")


class Cluster:
    def __init__(self, hosts: Hosts, folder: Path) -> None:
        self.hosts, self.folder = hosts, folder
        self.agent = folder / "agent"
        self.agent.write_text(AGENT.format(*(holder.pid for holder in hosts.holders)))
        self.agent.chmod(0o755)
        self.mpirun = f"mpirun.openmpi --mca plm_rsh_agent {self.agent} --bind-to none -H left:2,right:2 -np 4"
        self.hydra = f"-launcher rsh -launcher-exec {self.agent} -hosts left:2,right:2 -np 4"

    def program(self, compiler: str = "cc") -> Path:
        need(compiler)
        path, libraries = self.folder / f"launched-{compiler}", Path(".libs").resolve()
        if not path.exists():
            options = [f"-I{HERE}/../../include", f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-ltutti"]
            options += ["-DWITH_MPI"] * (compiler != "cc")
            subprocess.run([compiler, HERE / "launched.c", *options, "-o", path], check=True, timeout=HANG)
        return path

    def start(self, command: str, host: int = 0) -> subprocess.Popen[str]:
        environment = {name: value for name, value in os.environ.items() if not name.startswith("TUTTI_")}
        # Over UCX's TCP, MPICH by itself hangs in one MPI_Finalize out of ten.
        environment |= {"UCX_TLS": "sm,self", "UCX_POSIX_USE_PROC_LINK": "n"}
        environment |= {"TUTTI_TIMEOUT": f"{HANG}s", "TMPDIR": str(self.folder), "HOME": str(self.folder)}
        environment |= {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1", "OMPI_MCA_pml": "ob1"}
        return subprocess.Popen(
            [*self.hosts.on(host, "env"), f"--chdir={self.folder}", "bash", "-c", command],
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )

    def run(self, command: str, fails: bool = False) -> str:
        return finish(self.start(command), fails)


def finish(process: subprocess.Popen[str], fails: bool = False) -> str:
    try:
        output = process.communicate(timeout=2 * HANG)[0]
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)
        raise
    assert bool(process.returncode) == fails, f"{process.args!r} ended with {process.returncode}:\n{output}"
    return output


def check_sums(output: str, words: str = "sum", ways: tuple[str, ...] = ("self", "shm", "tcp", "tcp")) -> None:
    """`ways` is how each rank reaches rank 0."""
    size = len(ways)
    total = size * (size + 1) // 2
    expected = [f"tutti {rank} of {size}: {total}, by {way}" for rank, way in enumerate(ways)] * words.split().count(
        "sum"
    )
    expected += [f"mpi {rank}: {total}" for rank in range(size)] * words.split().count("mpi-sum")
    assert sorted(re.findall(r"tutti \d+ of \d+: \d+, by \w\w\wf?|mpi \d+: \d+", output)) == sorted(expected), output
    assert "tutti[" not in output, output


@pytest.fixture
def cluster(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Cluster]:
    with Hosts() as hosts:
        yield Cluster(hosts, tmp_path_factory.mktemp("job"))


def test_open_mpi(cluster: Cluster) -> None:
    need("mpirun.openmpi")
    check_sums(cluster.run(f"{cluster.mpirun} {cluster.program()} sum sum destroy sum"), "sum sum sum")
    for words in BESIDE_MPI:
        check_sums(cluster.run(f"{cluster.mpirun} {cluster.program('mpicc.openmpi')} {words}"), words)


def test_a_launcher_that_has_only_pmix(cluster: Cluster) -> None:
    need("mpirun.openmpi")
    check_sums(cluster.run(f"{cluster.mpirun} env -u OMPI_COMM_WORLD_RANK {cluster.program()} sum"))


def test_hydra(cluster: Cluster) -> None:
    need("mpiexec.mpich")
    mpiexec, plain, with_mpi = f"mpiexec.mpich {cluster.hydra}", cluster.program(), cluster.program("mpicc.mpich")
    check_sums(cluster.run(f"{mpiexec} {plain} sum sum destroy sum"), "sum sum sum")
    for words in BESIDE_MPI:
        check_sums(cluster.run(f"{mpiexec} {with_mpi} {words}"), words)
    late = cluster.run(f"{mpiexec} {with_mpi} mpi-init mpi-finalize sum", fails=True)
    assert re.search("cannot meet through the launcher's PMI: .*(closed|MPI_Finalize)", late), late


def test_hydra_with_a_port(cluster: Cluster) -> None:
    need("mpiexec.mpich")
    mpiexec, with_mpi = f"mpiexec.mpich -pmi-port {cluster.hydra}", cluster.program("mpicc.mpich")
    check_sums(cluster.run(f"mpiexec.mpich -pmi-port -np 2 {cluster.program()} sum"), ways=("self", "shm"))
    check_sums(cluster.run(f"{mpiexec} {cluster.program()} sum sum"), "sum sum")
    assert "MPI holds that" in cluster.run(f"{mpiexec} {with_mpi} mpi-init sum", fails=True)


def test_intels_hydra(cluster: Cluster) -> None:
    mpiexec = CONDA / "impi/bin/mpiexec"
    need(mpiexec)
    options = f"-launcher rsh -launcher-exec {cluster.agent} -hosts left,right -ppn 2 -np 4"
    check_sums(cluster.run(f"{mpiexec} {options} {cluster.program()} sum sum"), "sum sum")


def test_ranks_of_one_host_in_networks_of_their_own(cluster: Cluster) -> None:
    """As in containers. The launcher runs in a third."""
    need("mpiexec.mpich")
    enter = f"exec {cluster.agent} $([ $PMI_RANK -lt 2 ] && echo left || echo right) {cluster.program()} sum"
    launch = f"ip link set lo up && mpiexec.mpich -hosts 127.0.0.1 -np 4 sh -c {shlex.quote(enter)}"
    check_sums(cluster.run(f"unshare --net sh -c {shlex.quote(launch)}"))


def test_a_rank_never_comes(cluster: Cluster) -> None:
    need("mpirun.openmpi", "mpiexec.mpich")
    script = f"[ $PMI_RANK$PMIX_RANK = 3 ] && exec sleep 3; TUTTI_TIMEOUT=500ms exec {cluster.program()} sum"
    for launcher in cluster.mpirun, f"mpiexec.mpich {cluster.hydra}":
        output = cluster.run(f"{launcher} sh -c {shlex.quote(script)}", fails=True)
        assert "not every rank that the launcher started came to tutti_init within 500 ms" in output, output


def test_variables_left_in_the_environment(cluster: Cluster) -> None:
    need("mpirun.openmpi", "mpiexec.mpich")
    program, pair = cluster.program(), ("self", "shm")
    sources = {
        "mpirun.openmpi --oversubscribe": "OMPI_COMM_WORLD_SIZE=2",
        "mpiexec.mpich": "PMI_SIZE=2",
        "mpiexec.mpich -pmi-port": "PMI_PORT",
    }
    for launcher, source in sources.items():
        output = cluster.run(f"RANK=0 WORLD_SIZE=1 {launcher} -np 2 {program} sum", fails=True)
        assert re.search(f"RANK=0 and WORLD_SIZE=1 disagree with .*{source}", output) and " of 1:" not in output, output
    for prefix in "RANK=$PMI_RANK WORLD_SIZE=2", "RANK=0 WORLD_SIZE=1 TUTTI_RANK=$PMI_RANK TUTTI_SIZE=2":
        check_sums(cluster.run(f"mpiexec.mpich -np 2 sh -c '{prefix} {program} sum'"), ways=pair)
    check_sums(cluster.run(f"mpiexec.mpich -np 2 sh -c '{program} sum && {program} sum'"), "sum sum", pair)


def test_master_addr_left_in_the_environment(cluster: Cluster) -> None:
    """Two jobs at once, of which one's rank 0 is late and the other's rank 1. A rank adds up its job's own term."""
    need("mpirun.openmpi", "mpiexec.mpich")
    program = cluster.program()

    def start(launcher: str, late: int, term: int) -> subprocess.Popen[str]:
        script = f"[ $PMI_RANK$PMIX_RANK != {late} ] || sleep 0.7; exec {program} sum-{term}"
        return cluster.start(f"MASTER_ADDR=127.0.0.1 {launcher} sh -c {shlex.quote(script)}")

    for launcher, size in ("mpiexec.mpich -np 2", 2), (f"mpiexec.mpich {cluster.hydra}", 4):
        for term, job in [(term, start(launcher, late, term)) for late, term in enumerate([1, 1000])]:
            assert re.findall(r"terms: (\d+)", finish(job)) == [str(size * term)] * size
    check_sums(cluster.run(f"{cluster.mpirun} -x MASTER_ADDR=127.0.0.1 {program} sum"))
    assert not (cluster.folder / ".tutti").exists(), "the launcher's key was not used"


def test_slurm(cluster: Cluster) -> None:
    need(*PROGRAMS)
    program = cluster.program()
    with slurm_on(cluster.hosts) as slurm:
        srun = f"{slurm} srun -N 2 --ntasks-per-node 2"
        for kind in "pmix", "pmi2", "none":
            check_sums(cluster.run(f"{srun} --mpi={kind} {program} sum sum destroy sum"), "sum sum sum")
        # With no node list to fall back on, it must be the launcher that carried the address.
        for kind in "pmix", "pmi2":
            check_sums(cluster.run(f"{srun} --mpi={kind} env -u SLURM_STEP_NODELIST {program} sum"))
        output = cluster.run(f"RANK=0 WORLD_SIZE=1 {srun} {program} sum", fails=True)
        assert re.search("RANK=0 and WORLD_SIZE=1 disagree with .*SLURM_STEP_NUM_TASKS=4", output), output
        cluster.run(f"{slurm} sbatch --output=batch.txt {HERE}/../../examples/job.slurm {program} sum")
        cluster.run(f"{slurm} srun --dependency=singleton --job-name=job.slurm true")
        check_sums((cluster.folder / "batch.txt").read_text())


def test_slurm_and_mpi(cluster: Cluster) -> None:
    need(*PROGRAMS, "mpirun.openmpi", "mpiexec.mpich")
    program = cluster.program()
    with slurm_on(cluster.hosts) as slurm:
        tasks = "-N 2 --ntasks-per-node 2"
        for kind, compiler in ("pmix", "mpicc.openmpi"), ("pmi2", "mpicc.mpich"):
            for words in BESIDE_MPI:
                check_sums(cluster.run(f"{slurm} srun {tasks} --mpi={kind} {cluster.program(compiler)} {words}"), words)
        plain, tutti_run = cluster.folder / "plain", Path("tutti-run").resolve()
        subprocess.run(["mpicc.mpich", HERE / "plain_mpi.c", "-o", plain], check=True, timeout=HANG)
        output = cluster.run(f"{slurm} TUTTI_LOG=info srun -N 1 -n 2 --mpi=pmi2 {tutti_run} {plain} 2>&1")
        assert "2 collectives handled" in output, output
        for launcher in "mpirun.openmpi --bind-to none", "mpiexec.mpich":
            check_sums(cluster.run(f"{slurm} salloc -Q {tasks} {launcher} -np 4 {program} sum"))
        # Each job's rank 0 waits while the other's starts.
        late = shlex.quote(f"sleep $PMI_RANK; exec {program} sum")
        twice = f"mpiexec.mpich -launcher fork -np 2 sh -c {late}"
        both = shlex.quote(f"{twice} & {twice} && wait $!")
        check_sums(cluster.run(f"{slurm} salloc -Q -N 1 -n 4 bash -c {both}"), "sum sum", ("self", "shm"))


def test_torchrun(cluster: Cluster) -> None:
    """Two jobs on adjacent ports at once, one of which srun starts."""
    python = CONDA / "torch/bin/python"
    need(*PROGRAMS, python)

    def torchrun(port: int, node: str) -> str:
        options = f"--nnodes 2 --nproc-per-node 2 --node-rank {node} --master-addr left --master-port {port}"
        return f"{python} -m torch.distributed.run {options} --no-python {cluster.program()} sum sum"

    with slurm_on(cluster.hosts) as slurm:
        by_hand = [cluster.start(torchrun(29501, str(host)), host) for host in (0, 1)]
        by_srun = cluster.start(f"{slurm} srun -N 2 --mpi=pmix sh -c '{torchrun(29500, '$SLURM_PROCID')}'")
        check_sums(finish(by_srun), "sum sum")
        check_sums("".join(finish(agent) for agent in by_hand), "sum sum")


def preloaded(
    switches: Switches, folder: Path, mpi_interface: str, settings: str = "", program: str = "plain_mpi.c"
) -> str:
    """Runs a program, which is its source and arguments, on two hosts."""
    source, _, arguments = program.partition(" ")
    need("mpirun.openmpi", "mpicc.openmpi")
    subprocess.run(["mpicc.openmpi", HERE / source, "-o", folder / "plain"], check=True, timeout=HANG)
    mpirun = f"timeout -k 2 {HANG - 5} mpirun.openmpi --allow-run-as-root --mca plm_rsh_agent on-host --bind-to none"
    mpirun += f" --mca pml ob1 --mca mpi_yield_when_idle 1 --mca btl_tcp_if_include {mpi_interface} -H h0,h1 -np 2"
    tutti_run = Path("tutti-run").resolve()
    return switches.run(
        f"{mpirun} env TUTTI_LOG=info {settings} {tutti_run} {folder}/plain {arguments} </dev/null 2>&1"
    )


def test_the_preload_takes_the_fast_network_as_mpi_does(tmp_path: Path) -> None:
    with Switches(2, SLOW, "unshaped") as switches:
        switches.run(*(f"ip -n {host} route add default via 10.77.0.254" for host in ("h0", "h1")))
        output = preloaded(switches, tmp_path, "eth1")
        assert "hosts is eth1 at " in output and "2 collectives handled" in output
        assert switches.sent("eth0") < PROBE


def test_the_preload_leaves_a_job_to_an_mpi_with_more_bandwidth(tmp_path: Path) -> None:
    with Switches(2, SLOW, "unshaped") as switches:
        # On a busy machine MPI's own times are long, and then the job rightly stays.
        for _ in range(5):
            before = switches.sent("eth0")
            output = preloaded(switches, tmp_path, "eth1", "TUTTI_INTERFACE=eth0")
            if "leaving this job to MPI" in output:
                break
        assert "leaving this job to MPI" in output and "0 collectives handled, 2 passed" in output
        assert switches.sent("eth0") - before < PROBE


def test_the_preload_waits_out_an_outage(tmp_path: Path) -> None:
    """The warning names no limit, as there is none."""
    with Switches(2, "unshaped", "unshaped") as switches:
        cut = "ip -n h1 route add blackhole 10.77.1.1; (sleep 12.5; ip -n h1 route del 10.77.1.1) &"
        settings = "TUTTI_TRANSPORT=tcp TUTTI_INTERFACE=eth1"
        output = preloaded(switches, tmp_path, "eth0", settings, f"last_call.c 8 '{cut}'")
        assert "rank 0: success" in output and "rank 1: success" in output, output
        assert "no answer from host h1 for 10 s; the job waits\n" in output, output


def test_mpi_finalize_waits_while_data_is_owed(tmp_path: Path) -> None:
    """The port takes 7 s over what rank 0 has handed to its kernel."""
    with Switches(2, "unshaped", "200kbit") as switches:
        output = preloaded(switches, tmp_path, "eth0", "TUTTI_TRANSPORT=tcp TUTTI_INTERFACE=eth1", "last_call.c 200")
        assert "rank 0: success" in output and "rank 1: success" in output and "26 collectives handled" in output


def test_mpi_finalize_fails_if_data_was_not_delivered(tmp_path: Path) -> None:
    with Switches(2, "unshaped", "unshaped") as switches:
        settings = "TUTTI_TRANSPORT=tcp TUTTI_INTERFACE=eth1 TUTTI_TIMEOUT=2s"
        output = preloaded(switches, tmp_path, "eth0", settings, "last_call.c 8 'ip -n h1 address flush dev eth1'")
        assert "rank 0: error" in output and re.search("data for rank 1 .* was not delivered", output), output
