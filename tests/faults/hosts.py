"""Two hosts, played by network namespaces that two veth pairs join. Each host's name resolves to its own loopback."""

from __future__ import annotations

import os
import subprocess
import time

import pytest
from admission import listeners
from job import (
    FOREVER,
    HANG,
    PROGRAM,
    Job,
    Rank,
    Status,
    answers,
    leave,
    now,
    on,
    random_calls,
    ranks_named,
    succeed,
    tell,
)
from recovery import regroup

SETUP = """hostname {name} && mount -t tmpfs own /mnt &&
printf '127.0.0.1 localhost\\n127.0.1.1 {name}\\n{other}\\n' >/mnt/hosts && mount --bind /mnt/hosts /etc/hosts &&
umount -l /mnt && mount -t sysfs own /sys && ip link set lo up && echo ready && exec cat"""


class Hosts:
    """The namespaces last as long as the processes that hold them, which end with their input."""

    def __init__(self) -> None:
        self.holders = [
            subprocess.Popen(
                ["unshare", "--net", "--uts", "--mount", "sh", "-c", SETUP.format(name=name, other=other)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
            )
            for name, other in (("left", "192.0.2.2 right"), ("right", "192.0.2.1 left"))
        ]
        if not all(holder.stdout and holder.stdout.readline() for holder in self.holders):
            pytest.skip("cannot make network namespaces")
        for link in "spare", "main":
            self.ip(0, f"link add name {link} type veth peer name {link} netns {self.holders[1].pid}")
        for host in 0, 1:
            self.ip(
                host,
                f"address add 198.51.100.{host + 1}/24 dev spare",
                f"address add 192.0.2.{host + 1}/24 dev main",
                f"address add 2001:db8::{host + 1}/64 dev main nodad",
                "link set dev spare up",
                "link set dev main up",
            )

    def on(self, host: int, program: str = PROGRAM) -> list[str]:
        return ["nsenter", f"--target={self.holders[host].pid}", "--net", "--uts", "--mount", program]

    def ip(self, host: int, *commands: str) -> None:
        subprocess.run(
            [*self.on(host, "ip"), "-batch", "-"], input="\n".join(commands), text=True, check=True, timeout=HANG
        )

    def start(self, job: Job) -> list[Rank]:
        """Even ranks on the left, and odd ones on the right."""
        return [job.start(number, self.on(number % 2)) for number in range(job.size)]

    def __enter__(self) -> Hosts:
        return self

    def __exit__(self, *_: object) -> None:
        for holder in self.holders:
            holder.communicate()


def advertised(ranks: list[Rank]) -> list[str]:
    return [address[0] for rank in ranks for address in listeners(rank) if not isinstance(address, str)]


def test_ranks_start_in_any_order() -> None:
    with Hosts() as hosts:
        for place, order in ("192.0.2.1:7000", (3, 2, 1, 0)), ("[2001:db8::1]:7000", (1, 0, 3, 2)):
            with Job("auto", 4, RENDEZVOUS=place) as job:
                ranks = hosts.start(job)
                for number in order:
                    ranks[number].tell("init")
                    time.sleep(0.15)
                for answer in answers(ranks):
                    answer.ok()
                succeed(ranks, "call alltoall", random_calls(7, 15))
                assert [answer.text for answer in succeed(ranks, "transport 1")] == ["tcp", "self", "tcp", "shm"]
                leave(ranks)


@on("tcp")
def test_the_address_that_worked_is_advertised(transport: str) -> None:
    """Not that of the host's name, nor that of its first interface."""
    with Hosts() as hosts, Job(transport, 4, RENDEZVOUS="left:7000") as job:
        succeed(hosts.start(job), "init", "call alltoall")
        assert advertised(job.ranks) == ["192.0.2.1", "192.0.2.2"] * 2
        leave(job.ranks)


@on("tcp")
def test_the_interface_can_be_named(transport: str) -> None:
    with Hosts() as hosts:
        with Job(transport, 2, RENDEZVOUS="192.0.2.1:7000", INTERFACE="spare") as job:
            succeed(hosts.start(job), "init")
            assert advertised(job.ranks) == ["198.51.100.1", "198.51.100.2"]
            hosts.ip(0, "link set dev main down")
            succeed(job.ranks, random_calls(8, 5))
            hosts.ip(0, "link set dev main up")
        with Job(transport, 2, RENDEZVOUS="198.51.100.1:7000") as job:
            tell([job.start(0, hosts.on(0)), job.start(1, hosts.on(1), INTERFACE="eth7")], "init")
            for answer in answers(job.ranks):
                answer.has(Status.SETTING, 'TUTTI_INTERFACE is "eth7".*: lo, main, spare$')


@on("tcp")
def test_the_only_port_is_down_for_a_moment(transport: str) -> None:
    """Some of the ranks have links by then, and others have yet to call each other."""
    with Hosts() as hosts, Job(transport, 6, RENDEZVOUS="192.0.2.1:7000") as job:
        ranks = hosts.start(job)
        succeed(ranks, "init", "call broadcast")
        hosts.ip(1, "link set dev main down")
        tell(ranks, "call alltoall count=100000")
        assert not ranks[1].has_spoken(1.5)
        hosts.ip(1, "link set dev main up")
        for answer in answers(ranks):
            answer.ok()
        leave(ranks)


def cut_link(transport: str, busy: bool) -> None:
    with Hosts() as hosts, Job(transport, 4, RENDEZVOUS="192.0.2.1:7000", KEEPALIVE="3s") as job:
        ranks = hosts.start(job)
        succeed(ranks, "init", "call alltoall")
        call = f"call allreduce count=100000 memory=allocated times={FOREVER}"
        tell(ranks if busy else [], call)
        hosts.ip(1, "link set dev main down")
        moment = now()
        time.sleep(0 if busy else 2)
        tell([] if busy else ranks, call)
        for rank in ranks:
            answer = rank.answer().has(Status.PEER, "fell silent")
            answer.began = moment
            answer.within(3 + 3)
            assert [number % 2 for number in ranks_named(answer.text)] == [1 - rank.number % 2], answer
            rank.do("call barrier").has(Status.PEER).within(1)
        regroup(ranks[::2])
        for rank in ranks[1::2]:
            rank.do("shrink").has(Status.PEER, "only 2 of the 4 members .* no majority").within(1)
        leave(ranks)


def test_a_host_falls_silent_in_a_call() -> None:
    cut_link("auto", busy=True)


@on("tcp")
def test_a_host_falls_silent_between_calls(transport: str) -> None:
    cut_link(transport, busy=False)


@pytest.mark.verbs
@pytest.mark.skipif("RDMA_VM_INDEX" not in os.environ, reason="it cuts the network, so it runs only in the guests")
def test_a_guest_falls_silent() -> None:
    """Both guests of scripts/rdma-vm run this, with one rank each, and then drop all that they send.

    Taking the link down would strand packets in the card, and Soft-RoCE waits 50 s for those to destroy a queue pair.
    """
    index = int(os.environ["RDMA_VM_INDEX"])
    with Job("verbs", 2, RENDEZVOUS=os.environ["RDMA_VM_ADDR0"] + ":7000", KEEPALIVE="3s") as job:
        rank = job.start(index)
        rank.tell("init")
        rank.has_spoken(300)  # the other guest may have had more to do
        rank.answer().ok()
        rank.do("call barrier").ok()
        rank.tell(f"call allreduce count=100000 memory=allocated times={FOREVER}")
        assert not rank.has_spoken(1)
        subprocess.run("tc qdisc add dev eth0 root netem loss 100%".split(), check=True, timeout=HANG)
        moment = now()
        rank.answer().blames(1 - index, Status.PEER, "fell silent").within(3 + 3, moment)
        rank.do("call barrier").blames(1 - index).within(1)
        if index == 0:
            regroup([rank])
        else:
            rank.do("shrink").has(Status.PEER, "no majority")
        rank.leave()
