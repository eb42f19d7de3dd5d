# UNTRIED: this recipe has never been run. See docs/deployment.md.
# ruff: noqa: F403, F405
from spack.package import *
from spack_repo.builtin.build_systems.autotools import AutotoolsPackage


class Tutti(AutotoolsPackage):
    """Collective communication over RDMA, shared memory and TCP, also for unmodified MPI programs."""

    has_code = False  # it has no public address, so it is built from a local tree, with spack dev-build

    license("Apache-2.0")

    version("0.1.0")

    variant("mpi", default=False, description="Build libtutti-mpi; the preload serves any MPI without it")

    depends_on("c", type="build")
    depends_on("cxx", type="build")
    depends_on("pkgconfig", type="build")
    depends_on("boost", type="build")
    depends_on("pmix", type="build")
    depends_on("highway@1:")
    depends_on("hwloc@2:")
    depends_on("libsodium@1.0.18:")
    depends_on("libgcrypt")
    depends_on("zstd@1.4:")
    depends_on("rdma-core")
    depends_on("mpi", when="+mpi")

    requires("platform=linux")
    conflicts("%gcc@:11", msg="Tutti needs C++20")

    def configure_args(self):
        return [f"MPICC={self.spec['mpi'].mpicc}"] if self.spec.satisfies("+mpi") else []
