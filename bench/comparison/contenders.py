"""Builds the timing programs, and gives the command that runs each rival at its best."""

import os
import subprocess
from pathlib import Path

TOP = Path(__file__).resolve().parents[2]
CONDA = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tutti/conda"

UCX = "--mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any"
UCC = f"{UCX} --mca coll_ucc_enable 1 --mca coll_ucc_priority 100"

Command = list[str]


class Programs:
    def __init__(self, build: Path) -> None:
        self.build, self.folder = build, build / "compare"
        self.folder.mkdir(exist_ok=True)
        for name in ("openmpi4", "openmpi5", "ucc", "mpich", "impi"):
            compile_for(name, "paired.c", self.folder / name)
        flags = ["-std=c++20", "-O3", "-march=native", f"-I{TOP}", f"-I{TOP}/include"]
        for name in ("floor", "two_builds"):
            subprocess.run(["g++", *flags, f"{TOP}/bench/{name}.cc", "-o", f"{self.folder}/{name}"], check=True)

    def through_tutti(self, *options: str) -> Command:
        return [f"{self.build}/tutti-run", *options]

    def _open_mpi(self, name: str, ranks: int, options: str, wrapper: Command) -> Command:
        launcher = "mpirun.openmpi" if name == "openmpi4" else f"{CONDA / name}/bin/mpirun"
        placement = "--oversubscribe --bind-to none --mca mpi_yield_when_idle 1" if crowded(ranks) else "--bind-to core"
        words = f"--allow-run-as-root -np {ranks} {placement} {options}".split()
        return [launcher, *words, *wrapper, f"{self.folder}/{name}"]

    def on_shared_memory(self, ranks: int, wrapper: Command) -> dict[str, Command]:
        """`wrapper` goes between each launcher and the program."""
        ucc = f"-x UCX_TLS=sm,self {UCC}"
        intel = [*intel_environment(), f"PATH={CONDA}/impi/bin:{os.environ['PATH']}", "I_MPI_FABRICS=shm"]
        intel.append(f"{CONDA}/impi/bin/mpiexec")
        mpich = ["env", "UCX_TLS=sm,self", f"{CONDA}/mpich/bin/mpiexec", "-bind-to", "core"]
        rivals = {
            "Open MPI 4": self._open_mpi("openmpi4", ranks, "--mca pml ob1 --mca btl self,vader", wrapper),
            "Open MPI 5": self._open_mpi("openmpi5", ranks, "--mca pml ob1 --mca btl self,sm", wrapper),
            "UCC": self._open_mpi("ucc", ranks, ucc, wrapper),
            "MPICH": [*mpich, "-n", str(ranks), *wrapper, f"{self.folder}/mpich"],
            "Intel MPI": [*intel, "-n", str(ranks), *wrapper, f"{self.folder}/impi"],
        }
        if crowded(ranks):
            del rivals["MPICH"]  # it never yields its core, and would take hours
        return rivals

    def on_tcp(self) -> dict[str, Command]:
        tcp = "--mca pml ob1 --mca btl self,tcp --mca btl_tcp_if_include lo -x TUTTI_TRANSPORT=tcp"
        return {
            "Open MPI 4": self._open_mpi("openmpi4", 2, tcp, self.through_tutti()),
            "Open MPI 5": self._open_mpi("openmpi5", 2, tcp, self.through_tutti()),
        }

    def tutti_bench(self, options: str, ranks: int) -> Command:
        common = ["allreduce", "--local", str(ranks), "--validate", "--csv"]
        return [f"{self.build}/tutti-bench", *common, *options.split()]

    def beside(self, baseline: Path) -> Command:
        return [f"{self.folder}/two_builds", *(f"{build}/.libs/libtutti.so" for build in (self.build, baseline))]


def compile_for(rival: str, source: str, program: Path, *more: str) -> None:
    if rival == "openmpi4":
        compiler, flags = "mpicc.openmpi", []
    elif not (CONDA / rival / "bin").is_dir():
        raise RuntimeError(f"the rival {rival} is not installed; it needs micromamba")
    elif rival == "impi":
        compiler, flags = "gcc", [f"-I{CONDA}/mpich/include", *linked(CONDA / "impi/lib", ":libmpi.so.12")]
    else:
        compiler, flags = "gcc", [f"-I{CONDA / rival}/include", *linked(CONDA / rival / "lib", "mpi")]
    subprocess.run([compiler, "-O3", f"{TOP}/bench/{source}", *more, "-o", program, *flags], check=True)


def intel_environment() -> Command:
    return ["env", f"I_MPI_ROOT={CONDA}/impi", f"LD_LIBRARY_PATH={CONDA}/impi/lib"]


def linked(folder: Path, *libraries: str) -> list[str]:
    return [f"-L{folder}", f"-Wl,--disable-new-dtags,-rpath,{folder}", *(f"-l{name}" for name in libraries)]


def crowded(ranks: int) -> bool:
    return ranks > len(os.sched_getaffinity(0))
