"""Only the job's ranks get in. Stray clients, here at the listeners of this test's own ranks, change nothing."""

import contextlib
import os
import resource
import socket
import struct
import subprocess
import sys
import time

import pytest
from job import HANG, MIB, SLACK, Job, Rank, Status, leave, now, on, succeed
from limits import lift_limit, limit_descriptors

Address = tuple[str, int] | str
HTTP, HALF_A_HEADER = b"GET / HTTP/1.0\r\n\r\n", b"Tut2\0\0\0\0\1\0"


def descriptors(rank: Rank) -> dict[str, str]:
    """Their paths, by what each stands for."""
    paths = [f"/proc/{rank.pid}/fd/{name}" for name in os.listdir(f"/proc/{rank.pid}/fd")]
    found = {}
    for path in paths:
        with contextlib.suppress(FileNotFoundError):  # it has been closed since
            found[os.readlink(path)] = path
    return found


def listeners(rank: Rank, expected: bool = True, fd_channel: bool = False) -> list[Address]:
    """Those that the rank serves at once; or the one that it reads only when it expects a descriptor."""
    owned = descriptors(rank)

    def rows(table: str, inode: int) -> list[list[str]]:
        lines = []
        for _ in range(3):  # a reading can skip rows while other sockets come and go
            with open(f"/proc/{rank.pid}/net/{table}") as file:
                lines += file
        return [row for row in map(str.split, lines) if f"socket:[{row[inode]}]" in owned]

    found: list[Address] = ["\0" + row[7][1:] for row in rows("unix", 6) if row[3] == "00010000"]
    for table, family in ("tcp", socket.AF_INET), ("tcp6", socket.AF_INET6):
        for host, port in (row[1].split(":") for row in rows(table, 9) if row[3] == "0A"):
            words = (struct.pack("=I", int(host[at : at + 8], 16)) for at in range(0, len(host), 8))
            found.append((socket.inet_ntop(family, b"".join(words)), int(port, 16)))
    found = [address for address in found if ("tutti-memory" in address[:13]) == fd_channel]
    found = [address for address in found if "tutti-status" not in address[:13]]  # status.py tests who may ask there
    assert found or not expected, "the rank has no listener"
    return list(dict.fromkeys(found))


def connect(address: Address, opening: bytes = b"") -> socket.socket:
    for _ in range(int(HANG * 100)):
        client = socket.socket(socket.AF_UNIX if isinstance(address, str) else socket.AF_INET)
        client.settimeout(HANG)
        if client.connect_ex(address) == 0:
            with contextlib.suppress(ConnectionError):
                client.send(opening)
            return client
        client.close()
        time.sleep(0.01)
    raise AssertionError(f"nothing listens at {address!r}")


def receive(client: socket.socket, size: int) -> bytes:
    """Gives nothing if the client has been dropped."""
    data = b""
    with contextlib.suppress(ConnectionResetError):
        while len(data) < size and (more := client.recv(size - len(data))):
            data += more
    return data


def refuses(address: Address) -> bool:
    """Goes through the handshake of the control plane as rank 1, with no key."""
    greeting = struct.pack("=4sIiiI", b"Tut2", 1, 1, 2, 0) + os.urandom(64)
    client = connect(address, greeting)
    assert receive(client, len(greeting)).startswith(b"Tut2")
    client.send(os.urandom(32))
    return receive(client, 33) == bytes(32)


def test_strays_are_dropped(transport: str) -> None:
    with Job(transport, 2) as job:
        ranks = job.start_all()
        succeed(ranks, "census")
        ranks[0].tell("init")
        strays = [connect(job.address, opening) for opening in (b"", HTTP, HALF_A_HEADER, os.urandom(5000))]
        ranks[1].do("init").ok().within(1)
        ranks[0].answer().ok()
        for address in listeners(ranks[0]):
            strays += [connect(address, opening) for opening in (b"", HALF_A_HEADER)]
            moment = now()
            assert receive(connect(address, HTTP), 1) == b"" and now() - moment < 1 + SLACK
        for answer in succeed(ranks, "call allreduce"):
            answer.within(1)
        moment = now()
        assert not any(receive(stray, 1) for stray in strays) and now() - moment < 10 + 1 + SLACK
        succeed(ranks, "call allreduce")
        assert not any(rank.warnings() for rank in ranks)
        leave(ranks)


@on("shm", "tcp")
def test_strays_cannot_use_up_descriptors(transport: str) -> None:
    with Job(transport, 3) as job:
        ranks = job.joined(linked=False)
        resource.prlimit(ranks[1].pid, resource.RLIMIT_NOFILE, (64, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
        addresses = listeners(ranks[1])
        strays = [connect(address) for address in addresses for _ in range(200)]
        for answer in succeed(ranks, "call alltoall"):
            answer.within(1)
        for stray in strays:
            stray.close()
        time.sleep(0.5)
        # Nor does one fail a rank that has none to spare.
        limit_descriptors(ranks[1], 0)
        assert not any(receive(connect(address, HTTP), 1) for address in addresses * 2)
        succeed(ranks, "call alltoall")
        lift_limit(ranks[1])
        leave(ranks)


@on("shm")
def test_strays_cannot_hinder_the_passing_of_memory(transport: str) -> None:
    with Job(transport, 2) as job:
        ranks = job.joined(linked=False)
        limit_descriptors(ranks[1], 30)
        (address,) = listeners(ranks[1], fd_channel=True)
        strays = [connect(address, opening) for opening in (os.urandom(5000), b"", HALF_A_HEADER) for _ in range(40)]
        succeed(ranks, "call allreduce count=262144 memory=allocated")
        assert not receive(strays[0], 1)
        lift_limit(ranks[1])
        leave(ranks)


@on("tcp")
def test_the_secret_admits(transport: str) -> None:
    with Job(transport, 2) as job:
        root = job.start(0)
        root.tell("init")
        job.start(1, SECRET="barley").do("init").has(Status.SETTING, "another TUTTI_SECRET").within(1)
        job.start(1).do("init").ok()
        root.answer().ok()


@on("tcp")
def test_a_running_job_refuses_a_false_proof(transport: str) -> None:
    with Job(transport, 2) as job:
        ranks = job.joined(linked=False)
        addresses = listeners(ranks[0])
        assert len(addresses) == 2 and all(map(refuses, addresses))
        succeed(ranks, "call allreduce")


GREET = """import os, socket, sys
os.setuid(int(sys.argv[2]))
client = socket.socket(socket.AF_UNIX)
client.connect("\\0" + sys.argv[1])
try:
    client.send(b"Tut2" + bytes(80))
    print(len(client.recv(48)))
except ConnectionError:
    print(0)
"""


@on("shm")
def test_other_users_are_kept_out(transport: str) -> None:
    if os.geteuid() != 0:
        pytest.skip("only root can play another user")
    with Job(transport, 2) as job:
        rank = job.joined()[0]
        succeed(job.ranks, f"call allreduce count={MIB} memory=allocated")
        files = [path for name, path in descriptors(rank).items() if "memfd:tutti" in name]
        files += [entry.path for entry in os.scandir(f"/proc/{rank.pid}/map_files") if "memfd:" in os.readlink(entry)]
        assert len(files) >= 2 and {os.stat(path).st_mode & 0o777 for path in files} == {0o600}
        name = str(listeners(rank)[0])[1:]
        for user, greeting in ("0", b"48"), ("65534", b"0"):
            assert subprocess.check_output([sys.executable, "-c", GREET, name, user], timeout=HANG).strip() == greeting
        succeed(job.ranks, "call allreduce")
