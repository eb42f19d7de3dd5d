"""Who is blamed when a program mixes MPI's own calls with collectives: by tutti-status, the warning and the error."""

import os
import re
import signal
import sys

import pytest
from stacks import TOP

sys.path.append(str(TOP / "tests/faults"))
from asking import run_status, states, status_when  # noqa: E402


def test_a_ring_of_messages_before_a_collective(mpi):
    with mpi.started(mpi.program("stuck.c"), "ring", ranks=4, TUTTI_STALL_WARNING="1s") as job:
        report = status_when(job.pid, lambda report: report["waiting"] == [0, 1, 2] and report["seconds"] > 2)
        assert report["culprits"] == [3] and states(report)[3] == "computing"
        assert [(rank["call"], rank["communicator"]) for rank in report["ranks"][:2]] == [
            ("MPI_Sendrecv", "MPI_COMM_WORLD"),
            ("allreduce #1", "MPI_COMM_WORLD"),
        ]
        (warning,) = re.findall("warning: (.*)", mpi.log_when("warning: .*\n"))
        assert re.findall(r"rank (\d+)", warning) == ["3"], warning


def test_the_same_with_a_stopped_rank(open_mpi):
    with open_mpi.started(open_mpi.program("stuck.c"), "stopped_ring", ranks=4) as job:
        report = status_when(job.pid, lambda report: report["waiting"] == [0, 1, 2])
        os.kill(report["ranks"][3]["pid"], signal.SIGCONT)
        assert report["culprits"] == [3] and states(report)[3] == "stopped" and job.wait() == 0


def test_a_timeout_names_the_same_rank(open_mpi):
    output = open_mpi.preloaded(open_mpi.program("stuck.c"), "ring", ranks=4, fails=True, TUTTI_TIMEOUT="1s")
    assert set(re.findall(r"failed: no progress .*?rank (\d+)", output)) == {"3"}, output


def test_with_no_rank_in_a_collective(mpi):
    with mpi.started(mpi.program("stuck.c"), "halo", ranks=4, TUTTI_STALL_WARNING="1s") as job:
        report = status_when(job.pid, lambda report: report["waiting"] == [0, 1, 2] and report["seconds"] > 2)
        assert report["culprits"] == [3] and report["ranks"][0]["communicator"] == '\033[2J"halo"'
        (warning,) = re.findall("warning: (.*)", mpi.log_when("warning: .*\n"))
        for lines in warning, run_status(job.pid).stdout:
            assert re.match(r'MPI_Waitall on \\x1b\[2J"halo" .*: rank 3 ', lines) and "\033" not in lines, lines


@pytest.mark.parametrize("program", ["any_source", "dup"])
def test_nobody_is_blamed_where_the_wait_cannot_be_followed(open_mpi, program):
    with open_mpi.started(open_mpi.program("stuck.c"), program, ranks=3, TUTTI_STALL_WARNING="1s") as job:
        report = status_when(job.pid, lambda report: report["waiting"] == [0, 1])
        assert (report["state"], report["culprits"]) == ("unknown", [])
        assert not re.search(r"rank \d", open_mpi.log_when("warning: .*cannot be followed.*\n"))


def test_a_deadlock_between_a_message_and_a_collective(open_mpi):
    with open_mpi.started(open_mpi.program("stuck.c"), "deadlock", ranks=2) as job:
        assert status_when(job.pid, lambda report: report["state"] == "deadlock")["culprits"] == [0, 1]
