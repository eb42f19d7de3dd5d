"""Builds the timing programs, and gives the command that runs each contender at its best."""

import os
import subprocess
from pathlib import Path

TOP = Path(__file__).resolve().parents[2]
CONDA = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tutti/conda"
PRELOAD, NATIVE, CONTROL, CONTROLLED = "Tutti (preload)", "Tutti (tutti_alloc)", "control", "Intel MPI"

Command = list[str]


class Programs:
    def __init__(self, build: Path) -> None:
        self.build, self.libraries, self.folder = build, build / ".libs", build / "compare"
        self.folder.mkdir(exist_ok=True)
        for name in ("openmpi5", "ucc", "mpich", "impi"):
            if not (CONDA / name / "bin").is_dir():
                raise RuntimeError(f"the peer {name} is not installed; it needs micromamba")
        self._timing("openmpi4", "mpicc.openmpi")
        self._timing(
            "native", "mpicc.openmpi", "-DNATIVE", f"-I{TOP}/include", *linked(self.libraries, "tutti-mpi", "tutti")
        )
        for name in ("openmpi5", "ucc", "mpich"):
            self._timing(name, "gcc", f"-I{CONDA / name}/include", *linked(CONDA / name / "lib", "mpi"))
        self._timing("impi", "gcc", f"-I{CONDA}/mpich/include", *linked(CONDA / "impi/lib", ":libmpi.so.12"))
        flags = ["-std=c++20", "-O3", "-march=native"]
        subprocess.run(["g++", *flags, f"{TOP}/bench/floor.cc", "-o", f"{self.folder}/floor"], check=True)

    def _timing(self, name: str, compiler: str, *flags: str) -> None:
        subprocess.run([compiler, "-O3", f"{TOP}/bench/timing.c", "-o", f"{self.folder}/{name}", *flags], check=True)

    def _open_mpi(self, name: str, ranks: int, options: str, *more: str) -> Command:
        launcher = f"{CONDA / name}/bin/mpirun" if name in ("openmpi5", "ucc") else "mpirun.openmpi"
        placement = "--oversubscribe --bind-to none --mca mpi_yield_when_idle 1" if crowded(ranks) else "--bind-to core"
        words = f"--allow-run-as-root -np {ranks} {placement} {options}".split()
        return [launcher, *words, *more, f"{self.folder}/{name}"]

    def _preloaded(self, ranks: int, options: str) -> Command:
        return self._open_mpi(
            "openmpi4",
            ranks,
            options,
            "-x",
            f"LD_PRELOAD={self.libraries}/libtutti-pmpi.so",
            "-x",
            f"LD_LIBRARY_PATH={self.libraries}",
        )

    def on_shared_memory(self, ranks: int) -> dict[str, Command]:
        vader = "--mca pml ob1 --mca btl self,vader"
        ucc = "-x UCX_TLS=sm,self --mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any"
        intel = [
            "env",
            f"I_MPI_ROOT={CONDA}/impi",
            f"PATH={CONDA}/impi/bin:{os.environ['PATH']}",
            f"LD_LIBRARY_PATH={CONDA}/impi/lib",
            "I_MPI_FABRICS=shm",
        ]
        intel += [f"{CONDA}/impi/bin/mpiexec", "-n", str(ranks), f"{self.folder}/impi"]
        mpich = ["env", "UCX_TLS=sm,self", f"{CONDA}/mpich/bin/mpiexec", "-bind-to", "core", "-n", str(ranks)]
        return {
            PRELOAD: self._preloaded(ranks, vader),
            CONTROLLED: intel,
            "Open MPI 4": self._open_mpi("openmpi4", ranks, vader),
            "Open MPI 5": self._open_mpi("openmpi5", ranks, "--mca pml ob1 --mca btl self,sm"),
            NATIVE: self._open_mpi("native", ranks, vader),
            "UCC": self._open_mpi("ucc", ranks, f"{ucc} --mca coll_ucc_enable 1 --mca coll_ucc_priority 100"),
            "MPICH": [*mpich, f"{self.folder}/mpich"],
            CONTROL: intel,
        }

    def on_tcp(self) -> dict[str, Command]:
        tcp = "--mca pml ob1 --mca btl self,tcp --mca btl_tcp_if_include lo"
        return {
            PRELOAD: self._preloaded(2, f"{tcp} -x TUTTI_TRANSPORT=tcp"),
            "Open MPI 4": self._open_mpi("openmpi4", 2, tcp),
            "Open MPI 5": self._open_mpi("openmpi5", 2, tcp),
        }

    def tutti_bench(self, options: str, ranks: int = 2) -> Command:
        return [
            f"{self.build}/tutti-bench",
            "allreduce",
            "--local",
            str(ranks),
            "--validate",
            "--csv",
            *options.split(),
        ]


def linked(folder: Path, *libraries: str) -> list[str]:
    return [f"-L{folder}", f"-Wl,--disable-new-dtags,-rpath,{folder}", *(f"-l{name}" for name in libraries)]


def crowded(ranks: int) -> bool:
    return ranks > len(os.sched_getaffinity(0))
