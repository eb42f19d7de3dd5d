"""Names, ports and addresses that mislead: the ranks must still find each other, or say truly why not."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from admission import listeners
from hosts import Hosts, advertised
from job import HANG, PROGRAM, Job, Rank, Status, answers, leave, random_calls, succeed, tell


def shell(hosts: Hosts, host: int, script: str) -> None:
    subprocess.run([*hosts.on(host, "sh"), "-c", script], check=True, timeout=HANG)


def test_the_name_comes_late() -> None:
    """As a pod's does in Kubernetes, where it may first be that of a pod which has gone."""
    with Hosts() as hosts, Job("auto", 2, RENDEZVOUS="job-0.job:7000") as job:
        tell(hosts.start(job), "init")
        for address in "192.0.2.77", "192.0.2.1":
            assert not job.ranks[1].has_spoken(1.2)
            shell(hosts, 1, f"echo {address} job-0.job >/etc/hosts")
        for answer in answers(job.ranks):
            answer.ok()
        succeed(job.ranks, "call allreduce")


def test_the_name_never_comes() -> None:
    with Hosts() as hosts, Job("auto", 2, TIMEOUT="1s") as job:
        never = job.start(1, hosts.on(1), RENDEZVOUS="nowhere:7000").do("init")
        never.has(Status.TIMEOUT, 'cannot find the rendezvous host "nowhere"').within(1 + 2)
        assert never.ended - never.began >= 1
        for place in "no where:7000", "tcp://left:7000", "job\u20110:7000":
            job.start(1, hosts.on(1), RENDEZVOUS=place).do("init").has(Status.SETTING, "TUTTI_RENDEZVOUS").within(1)


def test_jobs_with_a_master_port_keep_apart() -> None:
    """Adjacent ports, and ports whose jobs start from the same first choice. All rank 0s wait at once."""

    def start(job: Job, number: int, port: int) -> Rank:
        variables = "MASTER_ADDR=left", f"MASTER_PORT={port}", "TORCHELASTIC_RUN_ID=none", "WORLD_SIZE=2"
        return job.start(number, [*hosts.on(number, "env"), *variables, f"RANK={number}", PROGRAM])

    ports = 29500, 29501, 29500 + 563
    with Hosts() as hosts, Job("auto", 2, RENDEZVOUS="") as job:
        roots = [start(job, 0, port) for port in ports]
        taken = []
        for root in roots:
            root.tell("init")
            while not (found := [one for one in listeners(root, expected=False) if not isinstance(one, str)]):
                assert not root.has_spoken(0.05), root.answer()
            taken.append(found[0][1])
        assert taken[2] == taken[0] + 1 and not any(29500 <= port <= 30100 for port in taken), taken
        start(job, 0, ports[0]).do("init").has(Status.RESOURCE, "a second rank 0")
        for root, port in reversed(list(zip(roots, ports, strict=True))):
            other = start(job, 1, port)
            other.do("init").ok()
            root.answer().ok()
            succeed([root, other], "call allreduce")


@pytest.mark.parametrize("default_route", [True, False])
def test_a_route_that_works_wins(default_route: bool, tmp_path: Path) -> None:
    """The hosts have only IPv6 between them. Each has the same address on docker0, and one that leads nowhere."""
    with Hosts() as hosts, Job("auto", 4, RENDEZVOUS="") as job:
        for host in 0, 1:
            hosts.ip(
                host,
                "link set dev spare down",
                f"address del 192.0.2.{host + 1}/24 dev main",
                "link add name docker0 type veth peer name container",
                "address add 172.17.0.1/16 dev docker0",
                f"address add 203.0.113.{host + 1}/24 dev container",
                "link set dev docker0 up",
                "link set dev container up",
                *[f"route add ::/0 via 2001:db8::{2 - host} dev main"] * default_route,
            )
        succeed(hosts.start(job), f"init-by-files {tmp_path}", "call alltoall")
        assert advertised(job.ranks) == ["2001:db8::1", "2001:db8::2"] * 2
        leave(job.ranks)


def check_parted(job: Job, reason: str) -> None:
    """Even ranks share memory, and so do odd ones."""
    succeed(job.ranks, "init", "call alltoall", random_calls(3, 5))
    assert [answer.text for answer in succeed(job.ranks, "transport 1")] == ["tcp", "self", "tcp", "shm"]
    assert job.ranks[2].do("transport 0").text == "shm"
    warnings = [warning for rank in job.ranks for warning in rank.warnings()]
    assert len(warnings) == 1 and f"not using shared memory with rank 0: {reason}" in warnings[0], warnings
    leave(job.ranks)


def test_roots_of_different_users() -> None:
    """Rootless containers: both say that they are user 0."""
    container = ["setpriv", "--reuid=4242", "--regid=4242", "--clear-groups", "unshare", "--user", "--map-root-user"]
    if subprocess.run([*container, "true"], check=False, timeout=HANG).returncode:
        pytest.skip("cannot make a user namespace as another user")
    with Job("auto", 4) as job, tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        as_another = [*container, shutil.copy(PROGRAM, folder)]
        for number in range(4):
            job.start(number, as_another if number % 2 else [PROGRAM])
        check_parted(job, "it belongs to another user")


def test_hosts_that_look_alike() -> None:
    """As clones of one virtual machine do. Here they have one boot id, and cannot see which namespace they are in."""
    with Hosts() as hosts, Job("auto", 4, RENDEZVOUS="192.0.2.1:7000") as job:
        blind = 'mount -t tmpfs none /proc/$$/ns && exec "$0"'
        for number in range(4):
            job.start(number, [*hosts.on(number % 2, "unshare"), "--mount", "sh", "-c", blind, PROGRAM])
        check_parted(job, "its Unix socket is out of reach")


def test_a_live_rank_is_out_of_reach() -> None:
    """The rendezvous works, but the addresses that the ranks advertise do not."""
    with Hosts() as hosts, Job("auto", 2, RENDEZVOUS="192.0.2.1:7000", INTERFACE="spare") as job:
        hosts.ip(0, "route add prohibit 198.51.100.2/32")
        hosts.ip(1, "address add 198.51.100.1/32 dev lo")
        succeed(hosts.start(job), "init")
        tell(job.ranks, "call barrier")
        for answer in answers(job.ranks):
            answer.has(Status.PEER, "cannot be reached at 198.51.100.*check firewalls")
