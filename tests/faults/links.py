"""Links that fail between live ranks are made again, and a pair that cannot use its best transport takes the next."""

import ctypes
import functools
import os
import random
import re
import socket
import struct
import subprocess
import time

import pytest
from admission import descriptors
from job import FOREVER, HANG, LULL, MIB, Job, Rank, Status, answers, leave, now, on, random_calls, succeed, tell

Connection = tuple[str, str]  # its two ends, as "127.0.0.1:4000"


def connections(rank: Rank) -> dict[Connection, str]:
    """The rank's own TCP connections, with the paths of their descriptors."""

    def end(field: str) -> str:
        host, port = field.split(":")
        return f"{socket.inet_ntoa(struct.pack('=I', int(host, 16)))}:{int(port, 16)}"

    owned = descriptors(rank)
    with open(f"/proc/{rank.pid}/net/tcp") as table:
        rows = [row for row in map(str.split, table) if row[3] == "01" and f"socket:[{row[9]}]" in owned]
    return {(end(row[1]), end(row[2])): owned[f"socket:[{row[9]}]"] for row in rows}


def reset(connection: Connection) -> None:
    """The kernel drops what this end had yet to deliver, and sends the other end a reset."""
    command = ["ss", "--kill", "--tcp", "src", connection[0], "dst", connection[1]]
    subprocess.run(command, check=True, capture_output=True, timeout=HANG)


@functools.cache
def can_reset() -> bool:
    with socket.create_server(("127.0.0.1", 0)) as server, socket.create_connection(server.getsockname()) as client:
        reset(("{}:{}".format(*client.getsockname()), "{}:{}".format(*server.getsockname())))
        return client.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR) != 0


@pytest.fixture
def resets() -> None:
    if not can_reset():
        pytest.skip("ss cannot reset a connection: that needs root, and CONFIG_INET_DIAG_DESTROY")


def link(rank: Rank, peer: int) -> Connection:
    ends = re.fullmatch(r"tcp, (\S+) here and (\S+) there", rank.do(f"path {peer}").ok().text)
    assert ends
    return ends[1], ends[2]


def counter(rank: Rank, name: str) -> int:
    return int(rank.do(f"counter {name}").ok().text)


def warnings(job: Job) -> list[str]:
    return [warning for rank in job.ranks for warning in rank.warnings()]


def reset_at_random(ranks: list[Rank], dice: random.Random, times: int) -> None:
    """Links and connections of the control plane alike."""
    for _ in range(times):
        time.sleep(dice.uniform(0, 0.05))
        if found := sorted(connections(dice.choice(ranks))):
            reset(dice.choice(found))


@on("tcp")
@pytest.mark.parametrize("count", [1, 4 * MIB])
def test_a_link_is_reset_in_a_call(transport: str, count: int, resets: None) -> None:
    with Job(transport, 2) as job:
        ranks = job.joined()
        before = link(ranks[0], 1)
        ranks[0].tell(f"call allreduce count={count}")
        assert not ranks[0].has_spoken(0.2)
        reset(before)
        ranks[1].do(f"call allreduce count={count}").ok()
        ranks[0].answer().ok()
        succeed(ranks, random_calls(1, 5))
        assert link(ranks[0], 1) != before
        assert [counter(rank, "links_healed") for rank in ranks] == [1, 1]
        assert len(warnings(job)) == 1 and all(end in warnings(job)[0] for end in before), warnings(job)
        leave(ranks)


@on("tcp")
@pytest.mark.parametrize("leaves", [False, True])
def test_the_sender_has_finished_its_call(transport: str, leaves: bool, resets: None) -> None:
    """More than the stopped receiver's kernel takes is still in the sender's, which then drops it."""
    with Job(transport, 2) as job:
        sender, receiver = job.joined()
        ends = link(sender, 1)
        receiver.stop()
        for _ in range(4):
            sender.do("send 1 300000").ok()
        reset(ends)
        if leaves:
            sender.tell("destroy")
        receiver.resume()
        for _ in range(4):
            receiver.do("recv 0 300000").ok().within(3)
        if leaves:
            sender.answer().ok()
        leave(job.ranks)


@on("tcp")
def test_every_connection_is_reset_at_once(transport: str, resets: None) -> None:
    """As when a firewall forgets them. The control plane then still names a rank that dies."""
    with Job(transport, 4) as job:
        ranks = job.joined()
        for rank in ranks:
            rank.stop()
        for connection in [connection for rank in ranks for connection in connections(rank)]:
            reset(connection)
        for rank in ranks:
            rank.resume()
        succeed(ranks, "call alltoall count=100000")
        assert [counter(rank, "links_healed") for rank in ranks] == [3] * 4
        tell(ranks, random_calls(2))
        moment = ranks[2].kill()
        for answer in answers(job.but(ranks[2])):
            answer.blames(2, Status.PEER, "exited").within(1, moment)


@on("tcp")
def test_connections_are_reset_again_and_again(transport: str, resets: None) -> None:
    with Job(transport, 3) as job:
        ranks, dice, deadline = job.joined(), random.Random(1), now() + HANG
        while sum(counter(rank, "links_healed") for rank in ranks) < 2 * 20:
            assert now() < deadline
            tell(ranks, random_calls(dice.randrange(1000), 30, 4000000))
            while not ranks[0].has_spoken():
                reset_at_random(ranks, dice, 1)
            for answer in answers(ranks):
                answer.ok()
        succeed(ranks, "call alltoall")
        leave(ranks)


@on("tcp")
def test_a_rank_dies_while_its_link_is_down(transport: str, resets: None) -> None:
    with Job(transport, 2) as job:
        survivor, victim = job.joined()
        ends = link(survivor, 1)
        victim.stop()
        survivor.tell(f"call allreduce times={FOREVER}")
        reset(ends)
        assert not survivor.has_spoken(1), "a stopped rank is only late"
        moment = victim.kill()
        survivor.answer().blames(1, Status.PEER, "exited").within(1, moment)
        assert not survivor.warnings()
        survivor.leave()


@on("tcp")
def test_data_that_was_acknowledged_and_lost_is_an_error(transport: str) -> None:
    """As behind a proxy that fails. Disconnecting a socket discards its unread input."""
    with Job(transport, 2) as job:
        sender, receiver = job.joined()
        ends = link(receiver, 0)
        receiver.stop()
        for _ in range(20):
            sender.do("send 1 2000").ok()
            time.sleep(0.01)
        libc, process = ctypes.CDLL(None), os.pidfd_open(receiver.pid)
        copy = libc.syscall(438, process, int(os.path.basename(connections(receiver)[ends])), 0)  # pidfd_getfd
        os.close(process)
        if copy < 0:
            pytest.skip("cannot borrow a child's socket")
        assert libc.connect(copy, bytes(16), 16) == 0
        os.close(copy)
        receiver.resume()
        tell(job.ranks, "call barrier")
        for answer in answers(job.ranks):
            answer.has(Status.TRANSPORT, "lost after it had been acknowledged").within(LULL)
            assert all(end in answer.text for end in ends), answer
        leave(job.ranks)
