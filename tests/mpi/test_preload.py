"""What does not depend on the MPI: settings, the report, tutti-run, and other people's programs."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from stacks import CONDA, TOP

HANDLED = r"tutti: [1-9]\d* collectives handled, 0 passed to MPI"


def run(*words, **options):
    return subprocess.run(words, capture_output=True, text=True, timeout=60, **options)


def test_nothing_is_printed_by_default(open_mpi):
    assert open_mpi.semantics("progress", TUTTI_LOG="") == ""


def test_a_late_rank_is_warned_of_and_waited_for(open_mpi):
    assert re.search("warning: .*no progress.*rank 1", open_mpi.semantics("late_rank", TUTTI_STALL_WARNING="200ms"))


@pytest.mark.parametrize("transport, ranks", [("shm", 3), ("tcp", 18)])  # past 16, links are made at first use
def test_a_rank_may_finalize_early(open_mpi, transport, ranks):
    output = open_mpi.semantics("early_finalize", ranks=ranks, TUTTI_TRANSPORT=transport, TUTTI_INTERFACE="lo")
    assert "101 collectives handled, 0 passed" in output


def test_a_timeout_sets_a_deadline(open_mpi):
    assert re.search("tutti: .*no progress.*rank 1", open_mpi.semantics("late_rank", TUTTI_TIMEOUT="200ms", fails=True))


@pytest.mark.parametrize("setting", ["TUTTI_TRANSPORT", "TUTTI_MPI_PASS"])
def test_a_bad_setting_leaves_the_job_to_mpi(open_mpi, setting):
    output = open_mpi.semantics("progress", **{setting: "pigeon"})
    assert output.count(f'{setting} is "pigeon"') == 1 and "0 collectives handled, 3 passed" in output


def test_a_bad_line_of_the_site_is_named_once_and_costs_nothing(open_mpi):
    (open_mpi.folder / "site.conf").write_text("transport = pigeon\nmpi_pass = barrier\nreport = 1\n")
    output = open_mpi.semantics("progress", TUTTI_CONFIG="site.conf", TUTTI_LOG="")
    assert output.count("site.conf line 1 is ignored") == 1 and "TUTTI_MPI_PASS names it" in output
    assert re.search(r"[1-9] collectives handled, [1-9] passed", output)


def test_all_leave_together_if_one_lacks_descriptors(open_mpi):
    command = [open_mpi.run, open_mpi.program("semantics.cc"), "progress"]
    output = open_mpi.launch("-n", 1, *command, ":", "-n", 1, "prlimit", "--nofile=48", *command)
    assert re.search(r"tutti\[1\]: warning: leaving this job to MPI: .*ulimit -n", output)
    assert "0 collectives handled, 3 passed" in output


def test_a_job_is_left_to_an_mpi_with_a_faster_network(open_mpi):
    """Rank 1 seems to Tutti to be on another machine, while MPI still shares memory with it."""
    if run("unshare", "--mount", "true").returncode:
        pytest.skip("a mount namespace needs root")
    (open_mpi.folder / "boot").write_text("another")
    command = [open_mpi.run, open_mpi.program("semantics.cc"), "progress"]
    script = 'mount --bind boot /proc/sys/kernel/random/boot_id && exec "$@"'
    elsewhere = ["unshare", "--mount", "sh", "-c", script, "-"]
    job = ["-n", 1, *command, ":", "-n", 1, *elsewhere, *command]
    output = open_mpi.launch(*job, TUTTI_INTERFACE="lo")
    assert "leaving this job to MPI: Tutti has only TCP" in output and "0 collectives handled, 3 passed" in output
    for settings in {"TUTTI_TRANSPORT": "tcp"}, {"OMPI_MCA_btl": "self,tcp", "OMPI_MCA_btl_tcp_if_include": "lo"}:
        assert "3 collectives handled" in open_mpi.launch(*job, TUTTI_INTERFACE="lo", **settings)


def test_a_mismatch_that_mpi_overlooks_is_caught_and_the_remedy_works(open_mpi):
    assert "TUTTI_MPI_PASS=allreduce leaves" in open_mpi.semantics("mixed_signs", fails=True)
    for typed in ("allreduce", ' "MPI_Iallreduce, gatherv,"\r'):
        assert "1 collectives handled, 1 passed" in open_mpi.semantics("mixed_signs", TUTTI_MPI_PASS=typed)


def test_the_report_names_the_late_rank(open_mpi):
    output = open_mpi.preloaded("--report", open_mpi.program("semantics.cc"), "late_rank", TUTTI_LOG="")
    assert re.search(HANDLED, output) and re.search("waiting for late ranks: .* caused by rank 1 ", output)
    assert re.search(r"MPI_Allreduce +64 B +2 +8 B .* rank 1 ", output)


def test_the_report_as_json(open_mpi):
    file = open_mpi.folder / "my report.json"
    words = ["--pass", "barrier", "--pass", "scan", f"--report={file.name}", open_mpi.program("semantics.cc")]
    open_mpi.preloaded(*words, "progress")
    open_mpi.preloaded(*words, "late_rank", "like_fortran")
    lines = {line["call"]: line for line in json.loads(file.read_text())["collectives"]}
    assert {call: (line["calls"], line["bytes"], line["passed_because"]) for call, line in lines.items()} == {
        "MPI_Allreduce": (2, 8, None),
        "MPI_Barrier": (1, 0, "TUTTI_MPI_PASS names it"),
        "MPI_Bcast": (1, 4, None),
        "MPI_Iallreduce": (1, 8, None),
    }
    late = lines["MPI_Allreduce"]
    assert late["late_ranks"][0]["rank"] == 1 and late["seconds"] / 2 < late["waiting_seconds"] <= late["seconds"]


def test_the_report_replaces_no_other_file(open_mpi):
    (open_mpi.folder / "input").write_text("precious")
    output = open_mpi.semantics("progress", TUTTI_REPORT="input")
    assert "it exists, and is not a report" in output and "MPI_Barrier" in output
    assert (open_mpi.folder / "input").read_text() == "precious"


def test_the_preload_links_no_mpi_and_spares_other_processes(open_mpi):
    assert "libmpi" not in run("ldd", *open_mpi.build.glob(".libs/libtutti-pmpi*.so")).stdout
    done = run(open_mpi.run, "sh", "-c", "grep -c libtutti-pmpi /proc/$$/maps; exit 3")
    assert (done.returncode, done.stderr) == (3, "") and int(done.stdout) > 0


def test_an_unknown_mpi_gets_one_warning(open_mpi):
    source, folder = TOP / "tests/mpi/unknown_mpi.c", open_mpi.folder
    run("cc", "-shared", "-fPIC", source, "-o", folder / "libother.so", check=True)
    run("cc", "-DPROGRAM", source, folder / "libother.so", "-o", folder / "program", check=True)
    assert re.fullmatch("tutti: warning: .* does not know the MPI in .*libother.so\n", open_mpi.preloaded("program"))


def test_tutti_run_keeps_other_preloads_and_moves_with_its_folder(open_mpi):
    moved = open_mpi.folder / "with space"
    (moved / ".libs").mkdir(parents=True)
    shutil.copy(open_mpi.run, moved)
    shutil.copy(open_mpi.build / ".libs/libtutti-pmpi.so", moved / ".libs")
    done = run(moved / "tutti-run", "/bin/cat", "/proc/self/maps", env={"LD_PRELOAD": "libm.so.6"})
    assert done.stderr == "" and "libm.so.6" in done.stdout and f"{moved}/.libs/libtutti-pmpi.so" in done.stdout


@pytest.mark.parametrize(
    "words, status, message",
    [
        ([], 125, "no program"),
        (["--reprot", "true"], 125, "reprot"),
        (["--report", "out.json", "true"], 125, "--report=out.json"),
        (["./nothing"], 127, "cannot run ./nothing"),
        (["/dev/null"], 126, "Permission denied"),
    ],
)
def test_tutti_run_refuses(open_mpi, words, status, message):
    done = run(open_mpi.run, *words)
    assert done.returncode == status and message in done.stderr


def test_mpi4py_which_loads_mpi_late(open_mpi):
    pytest.importorskip("mpi4py")
    output = open_mpi.preloaded("/usr/bin/python3", "-m", "mpi4py", TOP / "tests/mpi/with_mpi4py.py")
    assert "all correct" in output and re.search(HANDLED, output)


def test_hpcc(open_mpi):
    if not shutil.which("hpcc"):
        pytest.skip("hpcc is not installed")
    example = Path("/usr/share/doc/hpcc/examples/_hpccinf.txt").read_text()
    (open_mpi.folder / "hpccinf.txt").write_text(example.replace("\n1000 ", "\n500  "))  # HPL's matrix, on 2 by 2 ranks
    assert re.search(HANDLED, open_mpi.preloaded("hpcc", ranks=4))
    results = (open_mpi.folder / "hpccoutf.txt").read_text()
    assert "\nSuccess=1\n" in results and "PASSED" in results
    assert not re.search(r"FAILED|\nMPIRandomAccess.*_Errors=[1-9]|\(failed\)", results)


@pytest.mark.parametrize("benchmark", ["IMB-MPI1", "IMB-NBC"])
def test_intel_benchmarks(intel, benchmark):
    output = intel.preloaded(CONDA / "impi/bin" / benchmark, "-msglog", "0:18", "-iter", 10)
    assert "All processes entering MPI_Finalize" in output and re.search(HANDLED, output)
