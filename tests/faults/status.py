"""tutti-status on native ranks in each state, across hosts, and under the launchers that are not MPI's."""

from __future__ import annotations

import json
import os
import re
import shutil
import signal
import socket
import subprocess
from pathlib import Path

import pytest
from asking import TOOL, run_status, states, status_when
from hosts import Hosts
from job import HANG, MIB, Job, answers, leave, on, succeed, tell
from launchers import CONDA, Cluster, need
from networks import Switches
from slurm import PROGRAMS, slurm_on


def test_a_healthy_job_is_listed_and_not_disturbed() -> None:
    with Job("shm", 3) as job:
        ranks = job.joined()
        listed = [entry["ranks"] for entry in json.loads(run_status("--json").stdout)["jobs"]]
        assert [{"rank": rank.number, "pid": rank.pid} for rank in ranks] in listed
        assert re.search(rf"^{ranks[0].pid} +\S+ +3 +ranks 0-2 +rank$", run_status().stdout, re.M)
        idle = status_when(ranks[1].pid, lambda report: states(report) == ["computing"] * 3)
        assert (idle["tutti_status"], idle["state"], idle["culprits"]) == (1, "healthy", [])
        before = ranks[0].census()
        tell(ranks, "call allreduce count=1000 times=3000")
        while not ranks[0].has_spoken():
            assert run_status(ranks[0].pid).returncode == 0
        for answer in answers(ranks):
            answer.ok()
        assert ranks[0].census()["descriptors"] <= before["descriptors"] + 1
        leave(ranks)


@on("shm", "tcp")
def test_a_rank_that_computes_stops_and_comes_back(transport: str) -> None:
    with Job(transport, 5, ALGORITHM="allreduce:ring") as job:
        late = job.joined()[3]
        tell(job.but(late), "call allreduce count=1000")
        report = status_when(job.ranks[0].pid, lambda report: len(report["waiting"]) == 4)
        assert report["culprits"] == [3] and states(report)[3] == "computing", report
        assert report["ranks"][0]["call"] == "allreduce #2" and report["seconds"] >= 0.25
        late.stop()
        lines = run_status(late.pid).stdout
        assert re.match(rf"allreduce #2 has made no progress for .*: rank 3 \(.*{late.pid}\) is stopped\n", lines), (
            lines
        )
        assert re.search(r"ranks 0-2, 4 +in allreduce #2 .* for rank 3\n", lines), lines
        late.resume()
        late.tell("call allreduce count=1000")
        for answer in answers(job.ranks):
            answer.ok()
        report = status_when(late.pid, lambda report: not report["waiting"])
        assert report["culprits"] == [] and report["late_ranks"][0]["rank"] == 3, report
        leave(job.ranks)


def test_a_deadlock_and_its_stacks() -> None:
    with Job("shm", 3) as job:
        ranks = job.joined()
        for rank, source in zip(ranks, (1, 2, 1), strict=True):
            rank.tell(f"recv {source} 8")
        assert status_when(ranks[0].pid, lambda report: report["state"] == "deadlock")["culprits"] == [1, 2]
        if not (shutil.which("eu-stack") or shutil.which("gdb")):
            pytest.skip("there is no debugger for the stacks")
        stacks = json.loads(run_status("--stacks", "--json", ranks[0].pid).stdout)["stacks"]
        assert [stack["rank"] for stack in stacks if "tutti_recv" in stack["text"]] == [1, 2], stacks
        assert "Monitor::run" not in stacks[0]["text"]


def test_ranks_that_have_gone_and_a_job_that_is_suspended() -> None:
    with Job("shm", 4) as job:
        ranks = job.joined()
        ranks[1].kill()
        ranks[2].do("destroy")
        report = status_when(ranks[0].pid, lambda report: states(report)[1:3] == ["exited"] * 2)
        assert report["culprits"] == []
        ranks[0].stop()
        ranks[3].stop()
        assert status_when(ranks[0].pid, lambda _: True)["culprits"] == [0, 3]


def test_watching_ends_with_the_job() -> None:
    with Job("shm", 2) as job:
        ranks = job.joined()
        command = [TOOL, "--watch=100ms", "--json", str(ranks[0].pid)]
        with subprocess.Popen(["timeout", str(HANG), *command], stdout=subprocess.PIPE) as watcher:
            assert watcher.stdout and all(json.loads(watcher.stdout.readline())["ranks"] for _ in range(3))
            leave(ranks)
            watcher.communicate()
            assert watcher.returncode == 0


@pytest.mark.skipif(os.geteuid() != 0, reason="playing another user needs root")
def test_another_user_gets_nothing() -> None:
    with Job("shm", 1) as job:
        (rank,) = job.joined(linked=False)
        held = {os.readlink(path) for path in Path(f"/proc/{rank.pid}/fd").iterdir()}
        sockets = re.findall(r"(\d+) @(tutti-status-\S+)", Path("/proc/net/unix").read_text())
        (name,) = (name for inode, name in sockets if f"socket:[{inode}]" in held)
        for user, answered in (65534, False), (0, True):
            with socket.socket(socket.AF_UNIX) as caller:
                caller.settimeout(HANG)
                os.seteuid(user)
                try:
                    caller.connect("\0" + name)
                finally:
                    os.seteuid(0)
                assert bool(caller.recv(1)) == answered


@pytest.mark.parametrize(
    "words, message",
    [
        (["12x"], "is not a PID"),
        ([2**31 - 1], "there is no process"),
        ([1, 2], "give one PID"),
        (["--watch=often", 1], "must be a time"),
        (["--stacks"], "needs a PID"),
    ],
)
def test_bad_arguments(words: list[object], message: str) -> None:
    done = run_status(*words)
    assert done.returncode == 2 and message in done.stderr


def test_across_shaped_hosts_one_of_which_is_cut_off() -> None:
    with Switches(3, "400mbit") as switches, switches.job(6) as job:
        ranks = switches.join(job)
        succeed(ranks, f"call allreduce count={MIB}")
        hosts = status_when(ranks[4].pid, lambda report: "unresponsive" not in states(report))["hosts"]
        assert all("tcp on eth0" in host["network"] and host["bytes_per_second"] > 0 for host in hosts), hosts
        assert sum(host["bytes_sent"] for host in hosts) >= 4 << 20
        switches.run("ip link set h2-eth0 nomaster")
        tell(ranks, "call barrier")
        report = status_when(ranks[0].pid, lambda report: states(report)[2::3] == ["unreachable"] * 2)
        assert report["culprits"] == [2, 5] and "cannot be reached" in report["verdict"], report


def test_under_srun_and_torchrun(tmp_path: Path) -> None:
    """Each launcher has rank 1 leave out the call. Slurm's ranks are below its daemon, and not below srun."""
    python = CONDA / "torch/bin/python"
    need(*PROGRAMS, python)
    script = tmp_path / "rank.sh"
    commands = '{ echo init; [ "${RANK:-$SLURM_PROCID}" = 1 ] || echo call barrier; exec sleep 60; }'
    script.write_text(
        f"echo $$ >pid.${{RANK:-$SLURM_PROCID}}; exec {Path('tests/faults/rank').resolve()} < <({commands})"
    )
    with Hosts() as hosts, slurm_on(hosts) as slurm:
        torchrun = f"{python} -m torch.distributed.run --nproc-per-node 3 --master-addr left --no-python"
        for launcher in torchrun, f"{slurm} srun -N 2 -n 3 --mpi=pmix":
            process = Cluster(hosts, tmp_path).start(f"rm -f pid.*; exec env {launcher} bash {script}")
            try:
                pid = process.pid if launcher == torchrun else first_pid(process, tmp_path / "pid.2")
                assert status_when(pid, lambda report: report["waiting"] == [0, 2])["culprits"] == [1]
            finally:
                (tmp_path / "pid.2").unlink(missing_ok=True)
                process.send_signal(signal.SIGTERM)
                process.communicate(timeout=HANG)


def first_pid(launcher: subprocess.Popen[str], file: Path) -> int:
    while not (file.exists() and file.read_text()):
        with pytest.raises(subprocess.TimeoutExpired):
            launcher.wait(0.1)
    return int(file.read_text())


@pytest.mark.long
def test_256_ranks() -> None:
    with Job("shm", 256, STALL_WARNING="5s") as job:
        late = job.joined(linked=False)[200]
        late.stop()
        tell(job.but(late), "call barrier")
        report = status_when(job.ranks[7].pid, lambda report: len(report["waiting"]) == 255)
        assert report["culprits"] == [200] and len(run_status(late.pid).stdout.splitlines()) < 24
        status_when(late.pid, lambda report: min(report["ranks"][rank]["seconds"] for rank in report["waiting"]) > 9)
        assert len([warning for rank in job.ranks for warning in rank.warnings()]) == 1
