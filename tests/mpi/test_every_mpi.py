"""The one preload, under each MPI."""

import os
import re

import pytest
from stacks import TOP


def summary(handled, passed=0):
    return f"tutti: {handled} collectives handled, {passed} passed to MPI\n"


def compare(mpi, seed, steps, ranks, **settings):
    reference = mpi.reference()
    reference.launch("-n", ranks, reference.program("differential.cc"), seed, steps, "plain", BLOCKING="1")
    output = mpi.preloaded(mpi.program("differential.cc"), seed, steps, "tutti", ranks=ranks, **settings)
    assert summary(*re.search(r"expect (\d+) collectives handled, (\d+)", output).groups()) in output
    for rank in range(ranks):
        plain, tutti = ((mpi.folder / f"{side}.{rank}").read_text().splitlines() for side in ("plain", "tutti"))
        assert len(tutti) == steps and [line for line, same in zip(tutti, plain, strict=True) if line != same] == []


@pytest.mark.parametrize("ranks", [2, 3, 5])
def test_random_calls_give_the_same_results(mpi, ranks):
    steps = 1500 if ranks <= mpi.ranks else 600 if mpi.stack.yields else 300 // ranks
    compare(mpi, int(os.environ.get("MPI_SEED", 0)) + ranks, steps, ranks)


def test_the_same_over_tcp(mpi):
    compare(mpi, 1, 500, mpi.ranks, TUTTI_TRANSPORT="tcp", TUTTI_INTERFACE="lo")


def test_linked_ahead_of_mpi(mpi):
    libraries = mpi.build / ".libs"
    program = mpi.program(
        "semantics.cc", "-O0", f"-L{libraries}", "-ltutti-pmpi", f"-Wl,-rpath,{libraries}", name="linked"
    )
    assert summary(3) in mpi.launch("-n", 2, program, "progress")


@pytest.mark.parametrize(
    "check, handled, passed",
    [
        ("every_constructor", 10, 1),
        ("file_io", 1, 0),
        ("freed_while_running", 1, 0),
        ("handled_mismatch", 2, 0),
        ("large_types", 4, 0),
        ("no_false_traps", 18, 0),
        ("odd_addresses", 5, 0),
        ("profiling_names", 1, 0),
        ("progress", 3, 0),
        ("requests_advance", 3, 0),
        ("reused_handles", 9, 1),
        ("signals_and_children", 10, 0),
        ("threads", 600, 0),
        ("unusual_types", 1, 0),
    ],
)
def test_semantics(mpi, check, handled, passed):
    assert summary(handled, passed) in mpi.semantics(check)


def test_bad_arguments_reach_the_error_handler(mpi, name):
    # MPICH 5 reports success once a handler has returned, so there the call with an uncommitted type goes ahead.
    assert summary(1 + (name == "mpich5"), 2) in mpi.semantics("bad_arguments")


def test_a_small_first_call_runs_ahead(mpi):
    assert summary(2) in mpi.semantics("runs_ahead", ranks=2)


def test_communicators_add_no_thread_or_descriptor(mpi):
    assert re.search(summary("20{2,3}1"), mpi.semantics("many_communicators", ranks=2))


def test_the_default_error_handler_ends_the_job(mpi):
    assert re.search("tutti: .*ranks differ", mpi.semantics("fatal_mismatch", fails=True))


def test_fortran_alone_and_beside_c(mpi):
    persistent, c = mpi.stack.fortran_persistent, mpi.program("semantics.cc")
    flags = ["-fallow-argument-mismatch", "-w", "-ffree-line-length-none", *["-DPERSISTENT"] * persistent]
    for binding in mpi.stack.bindings:
        program = mpi.program("fortran.F90", *flags, f"-D{binding}", name=binding)
        assert summary(14 + 2 * persistent) in mpi.preloaded(program), binding
        assert summary(3) in mpi.launch("-n", 1, mpi.run, program, "short", ":", "-n", 1, mpi.run, c, "like_fortran")


def test_tutti_init_mpi(mpi, name):
    libraries = mpi.build / ".libs"
    flags = [f"-I{TOP}/include", f"-L{libraries}", f"-Wl,-rpath,{libraries},--disable-new-dtags", "-ltutti"]
    if name == "openmpi" and "/openmpi" in (mpi.build / "tutti-mpi.pc").read_text():
        flags.insert(0, "-ltutti-mpi")
    else:
        flags = [TOP / "lib/mpi/init.cc", *flags, "-lstdc++"]
    mpi.launch("-n", 3, mpi.program("init_mpi.c", *flags))
