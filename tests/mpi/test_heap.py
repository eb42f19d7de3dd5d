"""The heap beside each MPI. The programs are in heap.c."""

import re
import subprocess

import pytest
from conftest import Jobs

UCX = {"UCX_TLS": "sm,self", "OMPI_MCA_pml": "ucx", "OMPI_MCA_pml_ucx_tls": "any", "OMPI_MCA_pml_ucx_devices": "any"}
CHANGES = ("frees", "trims", "discards", "discards_raw", "remaps", "alloc_mem_discards")


def with_heap(mpi, *programs, before=(), **settings):
    output = mpi.launch("-n", 2, *before, mpi.run, "--heap", mpi.program("heap.c"), *programs, **settings)
    assert re.search(r"tutti: [1-9]\d* collectives handled, 0 passed", output)
    return output


def test_every_mpi_keeps_alloc_mem_without_the_heap(mpi):
    mpi.preloaded(mpi.program("heap.c"), "heap_off", "alloc_mem_discards", ranks=2)


def test_every_mpi_gives_the_same_answers_with_the_heap(mpi, name):
    plugin = mpi.program("heap_plugin.c", "-shared", "-fPIC")
    from_malloc = ["alloc_mem_is_shared"] * (name != "intel")  # which has an allocator of its own
    programs = ("heap_on", *CHANGES, "forks_with_a_window", "unloads", "keeps_guard_page", *from_malloc)
    with_heap(mpi, *programs, PLUGIN=str(plugin))


@pytest.mark.parametrize("hooks", ["bistro", "reloc"])
def test_beside_the_hooks_of_ucx(open_mpi, hooks):
    with_heap(open_mpi, "heap_on", *CHANGES, UCX_MEM_MMAP_HOOK_MODE=hooks, **UCX)


def test_beside_address_sanitizer(open_mpi):
    program = open_mpi.program("heap.c", "-fsanitize=address", name="sanitized_heap")
    output = open_mpi.preloaded("--heap", program, "heap_on", *CHANGES, ranks=2, ASAN_OPTIONS="detect_leaks=0")
    assert re.search(r"tutti: [1-9]\d* collectives handled, 0 passed", output)


def test_every_mpi_fits_in_limited_address_space(mpi, name):
    limit = (1450 << 20) + (3 << 30) * (name == "intel")  # whose own shared memory needs it
    output = with_heap(mpi, "heap_off", "takes_700_mib", before=("prlimit", f"--as={limit}"))
    assert re.search("the heap stays off.*ulimit -v", output)


def test_stays_off_where_it_would_miss_an_inline_system_call(open_mpi):
    shim = open_mpi.folder / "forbids.so"
    source = """#include <dlfcn.h>
        #include <sys/syscall.h>
        long syscall(long number, long a, long b, long c, long d, long e, long f) {
          return number == SYS_userfaultfd ? -1 : ((long (*)())dlsym(RTLD_NEXT, "syscall"))(number, a, b, c, d, e, f);
        }"""
    compiler = "cc", "-D_GNU_SOURCE", "-shared", "-fPIC", "-xc", "-", "-o", shim
    subprocess.run(compiler, input=source, text=True, check=True)
    output = with_heap(open_mpi, "heap_off", "discards_raw", before=("env", f"LD_PRELOAD={shim}"))
    assert re.search("the heap stays off.*userfaultfd", output)


def test_stays_off_beside_an_unknown_registration_cache(tmp_path):
    mpich = Jobs("mpich", tmp_path)
    version = r'-DMPI_VERSION_TEXT="MVAPICH2 Version      :\t2.3.7\nMVAPICH2 Device: ch3:mrail"'
    plugin = mpich.program("heap_plugin.c", "-shared", "-fPIC", version, name="mvapich.so")
    output = with_heap(mpich, "heap_off", "frees", before=("env", f"LD_PRELOAD={plugin}"))
    assert re.search(r"the heap stays off.*\(MVAPICH2 Version : 2.3.7\)", output)
