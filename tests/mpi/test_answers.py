"""A program that works under an MPI gets the same answer under the preload."""

import re
import shutil
import subprocess
import sys

import pytest
from stacks import TOP

HANDLED = r"tutti: [1-9]\d* collectives handled"
QUICK = ["freed_by_handle", "awaited_by_handle", "weak_symbols", "freed_while_pending", "refused_count"]


def answers(mpi, *checks, **options):
    return mpi.preloaded(mpi.program("answers.c"), *checks, **options)


@pytest.mark.under("openmpi", "mpich", "openmpi5", "mpich5")  # Intel MPI cuts the long vectors that are left to it
def test_every_mpi_gives_user_ops_whole_vectors(mpi):
    assert "48 collectives handled, 9 passed" in answers(mpi, "huge_element", "whole_vectors")


def test_every_mpi_leaves_alone_what_a_call_does_not_fill(mpi):
    checks = "in_place_tail", "short_parts", "long_short_parts", "odd_arguments_on_one_rank", "skipped_empty_calls"
    assert re.search(HANDLED + ", 0 passed", answers(mpi, *checks))


def test_short_parts_over_tcp_and_from_the_heap(open_mpi):
    checks = "short_parts", "long_short_parts"
    assert re.search(HANDLED, answers(open_mpi, *checks, ranks=2, TUTTI_TRANSPORT="tcp", TUTTI_INTERFACE="lo"))
    assert re.search(HANDLED, open_mpi.preloaded("--heap", open_mpi.program("answers.c"), *checks, ranks=2))


@pytest.mark.parametrize("call", ["gather", "scatter"])
def test_a_long_part_is_blamed_on_its_own_call(open_mpi, call):
    output = answers(open_mpi, "long_parts", ranks=2, **{call.upper(): "1"})
    assert re.findall(r"TUTTI_MPI_PASS=(\w+)", output) == [call] * 2 and "barrier" not in output


def test_a_rank_that_waits_in_mpi_keeps_up_with_one_that_runs_ahead(open_mpi):
    assert re.search(HANDLED, answers(open_mpi, "far_ahead", ranks=2))


def test_a_short_operand_is_a_mismatch(open_mpi):
    assert "ranks differ in call #1" in answers(open_mpi, "short_operand", ranks=2, fails=True)


def test_every_mpi_is_followed_through_its_own_library(mpi):
    assert "630 collectives handled, 4 passed" in answers(mpi, *QUICK, "many_requests")


def test_every_mpi_keeps_its_symbols_when_loaded_late_or_left_alone(mpi):
    assert "0 collectives handled, 1 passed" in answers(mpi, "weak_symbols", TUTTI_MPI_PASS="all", ranks=2)
    linked = subprocess.check_output(["ldd", mpi.program("answers.c")], text=True)
    library = re.search(r"libmpi(?:ch)?\.so\S* => (\S+)", linked)[1]
    assert "0 passed to MPI" in mpi.preloaded(sys.executable, TOP / "tests/mpi/late_mpi.py", library, ranks=1)


@pytest.mark.parametrize("missing", [0, 1])
def test_every_mpi_sends_nothing_to_a_rank_without_the_preload(mpi, missing):
    program = mpi.program("answers.c")
    first, second = (["-n", 1, *[mpi.run] * (rank != missing), program, "wildcard_receives"] for rank in (0, 1))
    output = mpi.launch(*first, ":", *second, TUTTI_STALL_WARNING="1s")
    assert f"leaving this job to MPI: rank {missing} did not answer" in output


def test_every_mpi_without_a_name_service(mpi, name):
    """Open MPI needs none."""
    shim = mpi.folder / "nameless.so"
    source = "int PMPI_Publish_name() { return 1; } int PMPI_Lookup_name() { return 1; }"
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", shim], input=source, text=True, check=True)
    preload = f"LD_PRELOAD={mpi.build}/.libs/libtutti-pmpi.so:{shim}"
    output = mpi.launch("-n", 2, "env", preload, mpi.program("answers.c"), "wildcard_receives")
    served = name.startswith("openmpi")
    assert f"{served:d} collectives handled" in output and ("has no name service" in output) != served
    assert "did not answer" not in output


@pytest.mark.under("mpich", "openmpi5", "mpich5", "intel")  # Open MPI 4 has no fault tolerance
def test_every_mpi_keeps_a_job_with_fault_tolerance(mpi, name):
    if name == "openmpi5":
        output = mpi.launch("--with-ft", "ulfm", "-n", 2, mpi.run, mpi.program("answers.c"), "revoked")
    else:
        output = answers(mpi, "weak_symbols", MPIR_CVAR_ENABLE_FT="1")
    assert "fault tolerance is on" in output and "0 collectives handled" in output


def test_every_mpi_runs_a_c_program_with_address_sanitizer(mpi):
    program = mpi.program("answers.c", "-O0", "-fsanitize=address", name="sanitized")
    options = "detect_leaks=0:replace_intrin=0"  # MPICH 5 copies past the end of an address in MPI_Init
    assert re.search(HANDLED, mpi.preloaded(program, *QUICK, ranks=2, ASAN_OPTIONS=options))
    preload = f"LD_PRELOAD={mpi.build}/.libs/libtutti-pmpi.so"
    assert re.search(HANDLED, mpi.launch("-n", 2, "env", preload, program, *QUICK, ASAN_OPTIONS=options))


@pytest.mark.under("openmpi5")
def test_every_mpi_under_valgrind(mpi):
    """MPI's libraries have faults of their own, so only those count that are in the preload or in what it calls."""
    if not shutil.which("valgrind"):
        pytest.skip("there is no valgrind")
    checks = *QUICK, "in_place_tail", "short_parts", "whole_vectors", "many_requests"
    valgrind = "valgrind", "--log-file=valgrind.%p", "--num-callers=4", "--undef-value-errors=no"
    assert re.search(HANDLED, mpi.preloaded(*valgrind, mpi.program("answers.c"), *checks, ranks=2))
    logs = [file.read_text() for file in mpi.folder.glob("valgrind.*")]
    faults = [fault for log in logs for fault in re.split(r"==\d+== \n", log) if re.search("Invalid|Mismatched", fault)]
    assert sum("ERROR SUMMARY" in log for log in logs) >= 2
    assert [fault for fault in faults if re.search("tutti|symbols.c|exports.c|front.c", fault)] == []
