"""The MPIs that the preload must serve: how to build a program for each, and how to launch it."""

import os
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

TOP = Path(__file__).resolve().parents[2]
CONDA = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tutti/conda"

# Without a single-copy mechanism, a large message needs both of its ends to make progress.
# Open MPI's tuned collectives can hang when ranks give different datatypes.
OPEN_MPI = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_osc": "^ucx",
    "OMPI_MCA_btl_vader_single_copy_mechanism": "none",
    "OMPI_MCA_coll": "^tuned",
    "OMPI_MCA_mpi_yield_when_idle": "1",
}
# MPICH's ring can hang likewise.
MPICH = {"UCX_TLS": "posix,self", "MPIR_CVAR_ALLGATHERV_INTRA_ALGORITHM": "brucks"}
ANYWHERE = ("--oversubscribe", "--bind-to", "none")


@dataclass
class Stack:
    launcher: tuple
    environment: dict
    compilers: dict = field(default_factory=dict)  # by the suffix of the source
    libraries: tuple = ()
    yields: bool = False  # MPICH never does, so it crawls with more ranks than cores
    fortran_persistent: bool = True
    bindings: tuple = ("F77", "F90", "F08")
    reference: str = ""  # another MPI, whose results stand in for this one's own

    @property
    def ranks(self):
        return 3 if self.yields else 2

    def compile(self, source, program, *flags):
        command = [*self.compilers[source.suffix], source, "-o", program, f"-I{TOP}", *flags, *self.libraries]
        subprocess.run(command, check=True, cwd=program.parent, timeout=300)


def debian(name):
    return {".c": [f"mpicc.{name}"], ".cc": [f"mpicxx.{name}", "-std=c++20"], ".F90": [f"mpif90.{name}"]}


def conda(name):
    """Only conda-forge's Fortran compiler reads its modules."""
    include = f"-I{CONDA / name}/include"
    return {
        ".c": ["gcc", include],
        ".cc": ["g++", "-std=c++20", include],
        ".F90": [CONDA / "gfortran/bin/gfortran", include],
    }


def linked(name, *libraries):
    folder = CONDA / name / "lib"
    return (f"-L{folder}", f"-Wl,-rpath,{folder}", "-Wl,--allow-shlib-undefined", *(f"-l{one}" for one in libraries))


STACKS = {
    "openmpi": Stack(
        ("mpiexec.openmpi", *ANYWHERE), OPEN_MPI, debian("openmpi"), yields=True, fortran_persistent=False
    ),
    "mpich": Stack(("mpiexec.mpich",), MPICH, debian("mpich")),
    "openmpi5": Stack(
        (CONDA / "openmpi5/bin/mpiexec", *ANYWHERE),
        OPEN_MPI | {"OMPI_MCA_btl": "self,sm"},
        conda("openmpi5"),
        linked("openmpi5", "mpi_usempif08", "mpi_usempi_ignore_tkr", "mpi_mpifh", "mpi"),
        yields=True,
    ),
    "mpich5": Stack((CONDA / "mpich/bin/mpiexec",), MPICH, conda("mpich"), linked("mpich", "mpifort", "mpi")),
    # Its package has no headers or modules. It has MPICH's binary interface, which leaves out mpi_f08.
    "intel": Stack(
        (CONDA / "impi/bin/mpiexec",),
        {
            "I_MPI_ROOT": f"{CONDA}/impi",
            "I_MPI_FABRICS": "shm",
            "PATH": f"{CONDA}/impi/bin:{os.environ['PATH']}",
            "LD_LIBRARY_PATH": f"{CONDA}/impi/lib",
        },
        conda("mpich"),
        linked("impi", "mpifort", "mpi"),
        bindings=("F77", "F90"),
        reference="mpich5",  # 2021.17 corrupts memory in its own broadcast of some nested types
    ),
}
