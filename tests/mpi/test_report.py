"""The report is true, and is left by a job that does not reach MPI_Finalize."""

import json
import os
import re
import signal
import socket
import time

import pytest


def report_of(mpi, name="report.json"):
    return json.loads((mpi.folder / name).read_text())


def ready_ranks(mpi, count):
    return map(int, re.findall(r"ready (\d+)\n", mpi.log_when(r"ready \d+\n", count)))


def test_a_late_rank_is_not_booked_as_work(open_mpi):
    """On one core, where a rank that yields is away for as long as the late one runs."""
    core = min(os.sched_getaffinity(0))
    program = open_mpi.program("stuck.c")
    open_mpi.preloaded("--report=report.json", "taskset", "-c", core, program, "late", ranks=3)
    report = report_of(open_mpi)
    barriers, messages = report["all"], report["point_to_point"]
    assert barriers["waiting_seconds"] > 0.8 * barriers["seconds"] and barriers["late_ranks"][0]["rank"] == 2, report
    assert messages["calls"] == 1 and 0.05 < messages["seconds"] < report["run_seconds"] - barriers["seconds"]


def test_it_says_which_job_ran_where(open_mpi):
    program = open_mpi.folder / 'a "b"\033'
    program.symlink_to(open_mpi.program("semantics.cc"))
    settings = {"TUTTI_TRANSPORT": "tcp", "TUTTI_INTERFACE": "lo", "PBS_JOBID": "7.head"}
    open_mpi.preloaded("--report=%j.json", program, "late_rank", **settings)
    report = report_of(open_mpi, "7.head.json")
    assert {key: report[key] for key in ("tutti_report", "program", "job", "hosts", "transport", "interface")} == {
        "tutti_report": 1,
        "program": str(program),
        "job": "7.head",
        "hosts": [socket.gethostname()],
        "transport": "tcp",
        "interface": "lo",
    }
    assert report["ended_by"] == "MPI_Finalize" and 2 * 2 * 4 <= report["bytes_between_hosts"] < 10000
    assert "\033" not in open_mpi.preloaded("--report", program, "progress")


@pytest.mark.parametrize("compress", ["0", "1"])
def test_it_gives_the_bytes_that_compression_saved(open_mpi, compress):
    zeros = "from mpi4py import MPI; MPI.COMM_WORLD.Bcast(bytearray(1 << 20))"
    settings = {"TUTTI_TRANSPORT": "tcp", "TUTTI_COMPRESS": compress}
    open_mpi.preloaded("--report=report.json", "/usr/bin/python3", "-c", zeros, ranks=2, **settings)
    report = report_of(open_mpi)
    assert report["bytes_saved"] / (1 << 20) == pytest.approx(int(compress), abs=0.01)
    assert report["bytes_between_hosts"] / (1 << 20) == pytest.approx(1 - int(compress), abs=0.01)


def test_it_survives_mpi_abort(mpi):
    mpi.preloaded("--report=report.json", mpi.program("stuck.c"), "abort", ranks=4, fails=True)
    report = report_of(mpi)
    assert (report["ended_by"], report["ranks_counted"], report["all"]["calls"]) == ("MPI_Abort", 4, 10)


def test_it_survives_the_launchers_sigterm(mpi):
    with mpi.started("--report", mpi.program("stuck.c"), "hang", ranks=3):
        ready_ranks(mpi, 3)
    assert re.search(r"up to SIGTERM, from 3 of 3 ranks\n(.*\n)+.*MPI_Allreduce +64 B +10 ", mpi.log_when(""))


@pytest.mark.parametrize("program, ending", [("hang", "SIGTERM"), ("early_handler", "SIGTERM"), ("late_handler", None)])
def test_the_signal_then_does_what_it_would_have_done(open_mpi, program, ending):
    with open_mpi.started("--report=report.json", open_mpi.program("stuck.c"), program, ranks=2) as job:
        pid, _ = ready_ranks(open_mpi, 2)
        file, end = open_mpi.folder / "report.json", time.monotonic() + 30
        while not ending and not (file.exists() and '"calls": 10' in file.read_text()) and time.monotonic() < end:
            time.sleep(0.1)
        os.kill(pid, signal.SIGTERM)
        assert job.wait() == (128 + signal.SIGTERM if program == "hang" else 41)
    report = report_of(open_mpi)
    assert (report["ended_by"], report["all"]["calls"]) == (ending, 10)
