"""Which networks a job's data takes, on the hosts of scripts/cluster. Bytes are counted, and nothing is timed."""

from __future__ import annotations

import random
import re
import subprocess
from pathlib import Path

import pytest
from growth import admit
from job import HANG, MIB, PROGRAM, Job, Rank, answers, leave, now, random_calls, succeed, tell
from links import can_reset, counter

CLUSTER = Path(__file__).resolve().parents[2] / "scripts/cluster"
SLOW, PROBE = "10mbit", 1 << 20  # and the most bytes that a start may send at that rate
LARGE = f"call allreduce count={8 * MIB}"  # each of two ranks sends 8 MiB


class Switches:
    """Hosts with an interface ethN for each rate. They last as long as the process that holds them."""

    def __init__(self, hosts: int, first: str, *further: str, slow: str = "") -> None:
        options = [word for rate in further for word in ("--network", rate)] + ["--slow", slow] * bool(slow)
        command = [str(CLUSTER), *options, str(hosts), first, "sh", "-c", 'echo "$PATH" && exec cat']
        self.holder = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        assert self.holder.stdout
        path = self.holder.stdout.readline().strip()
        if not path:
            assert self.holder.wait(HANG) == 77
            pytest.skip("cannot make network namespaces")
        self.hosts = hosts
        self.head = ["nsenter", f"--target={self.holder.pid}", "--net", "--uts", "--mount", "env", f"PATH={path}"]

    def run(self, *scripts: str) -> str:
        command = [*self.head, "sh", "-ec", "\n".join(scripts)]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, timeout=HANG).stdout

    def cut(self, host: int) -> None:
        self.run(f"ip link set h{host}-eth0 nomaster")

    def mend(self, host: int) -> None:
        self.run(f"ip link set h{host}-eth0 master switch0")

    def sent(self, interface: str) -> int:
        """By the host that has sent the most."""
        return max(map(int, self.run(f"wire-bytes {interface}").split()))

    def job(self, size: int, **settings: object) -> Job:
        return Job("auto", size, RENDEZVOUS="h0:7000", LOG="info", **settings)

    def start(self, job: Job, number: int) -> Rank:
        return job.start(number, [*self.head, "on-host", f"h{number % self.hosts}", f"exec {PROGRAM}"])

    def join(self, job: Job) -> list[Rank]:
        succeed([self.start(job, number) for number in range(job.size)], "init")
        return job.ranks

    def __enter__(self) -> Switches:
        return self

    def __exit__(self, *_: object) -> None:
        self.holder.communicate()


def named(job: Job) -> str:
    return str(re.findall("the network between hosts is (.*)", job.ranks[0].stderr())[-1])


def join_on_both(switches: Switches, job: Job) -> list[Rank]:
    """A busy machine can make equal networks seem unequal."""
    ranks, deadline = switches.join(job), now() + HANG
    while not named(job).startswith("eth0 and eth1 at "):
        assert now() < deadline, named(job)
        succeed(ranks, "destroy", "init")
    return ranks


def test_the_fastest_network_is_taken() -> None:
    with Switches(3, SLOW, SLOW, "unshaped") as switches, switches.job(5) as job:
        succeed(switches.join(job), LARGE)
        assert re.fullmatch(r"eth2 at \S+ .bit/s; eth0 has \S+ Mbit/s; eth1 has \S+ Mbit/s", named(job))
        assert max(switches.sent("eth0"), switches.sent("eth1")) < PROBE
        leave(job.ranks)


def test_a_named_interface_wins() -> None:
    with Switches(2, "1gbit", "unshaped") as switches, switches.job(2, INTERFACE="eth0") as job:
        succeed(switches.join(job), LARGE)
        assert switches.sent("eth1") < 10000 and re.fullmatch(r"eth0 at \S+ .bit/s", named(job))
        leave(job.ranks)


def test_a_tuning_file_leaves_nothing_to_time(tmp_path: Path) -> None:
    (tmp_path / "tuning").write_text("version = 1\ntcp.bandwidth_gb_per_s = 3\n")
    with Switches(2, "unshaped") as switches, switches.job(2, TUNING=tmp_path / "tuning") as job:
        switches.join(job)
        assert named(job) == "eth0" and switches.sent("eth0") < 20000
        leave(job.ranks)


def test_networks_that_do_not_join_all_hosts_are_left() -> None:
    """One has the same address everywhere, one drops all that a host sends, and the one that works has only IPv6."""
    with Switches(3, SLOW, *["unshaped"] * 3) as switches, switches.job(3) as job:
        switches.run("ip link set h2-eth2 nomaster")
        for host in range(3):
            switches.run(
                f"ip -n h{host} address flush eth1 && ip -n h{host} address add 192.0.2.1/24 dev eth1",
                f"ip -n h{host} -4 address flush eth3",
                f"ip -n h{host} address add 2001:db8::{host + 1}/64 dev eth3 nodad",
            )
        succeed(switches.join(job), LARGE)
        assert re.fullmatch(r"eth3 at [^;]*; eth0 has [^;]*; eth2 does not join all hosts", named(job))
        assert switches.sent("eth0") < PROBE
        leave(job.ranks)


def test_a_grown_job_takes_the_fastest_network() -> None:
    with Switches(2, SLOW, "unshaped") as switches, switches.job(1) as job:
        members = list(switches.join(job))
        newcomer = switches.start(job, 1)
        newcomer.tell("join")
        succeed(admit(members, newcomer), LARGE)
        assert switches.sent("eth0") < PROBE
        leave(job.ranks)


def test_equal_networks_share_the_load() -> None:
    with Switches(2, "400mbit", "400mbit") as switches, switches.job(2) as job:
        ranks = join_on_both(switches, job)
        before = {name: switches.sent(name) for name in ("eth0", "eth1")}
        succeed(ranks, LARGE)
        for name, earlier in before.items():
            assert 4 << 20 <= switches.sent(name) - earlier < 5 << 20
        succeed(ranks, random_calls(1, 10))
        leave(ranks)


def test_one_of_two_networks_is_reset_in_calls() -> None:
    if not can_reset():
        pytest.skip("ss cannot reset a connection: that needs root, and CONFIG_INET_DIAG_DESTROY")
    with Switches(2, "1gbit", "1gbit") as switches, switches.job(2) as job:
        ranks, dice, deadline = join_on_both(switches, job), random.Random(1), now() + HANG
        while counter(ranks[0], "links_healed") < 3:
            assert now() < deadline
            tell(ranks, LARGE, random_calls(dice.randrange(1000), 5))
            if not ranks[0].has_spoken(dice.uniform(0.01, 0.05)):
                switches.run(f"ip netns exec h{dice.randrange(2)} ss --kill --tcp dst 10.77.1.0/24")
            for answer in answers(ranks) + answers(ranks):
                answer.ok()
        leave(ranks)


def test_a_job_outlives_its_fast_network() -> None:
    """Its ranks can still talk on the one where they met, to which the link falls back."""
    with Switches(2, SLOW, "unshaped") as switches, switches.job(2, KEEPALIVE="3s") as job:
        ranks = switches.join(job)
        succeed(ranks, "call alltoall")
        assert ", on eth1 at " in ranks[0].do("path 1").ok().text
        switches.run("ip link set h1-eth1 nomaster")
        succeed(ranks, *["call allreduce count=30000"] * 2)
        assert re.match(r"tcp, 10.77.0.1:.*fallback.*network of 10.77.1.1", ranks[0].do("path 1").ok().text)
        leave(ranks)
