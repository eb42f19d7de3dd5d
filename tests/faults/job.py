"""Starts ranks as processes, tells them what to do (see rank.cc), and checks what they answer.

Run from the build folder. Times are checked against the limits in docs/failures.md. Under an emulator or a sanitizer,
FAULTS_SLACK adds seconds to each.
"""

from __future__ import annotations

import contextlib
import enum
import itertools
import os
import re
import select
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import pytest

PROGRAM = os.path.abspath("tests/faults/rank")
SLACK = float(os.environ.get("FAULTS_SLACK", "0"))
LULL = max(2, SLACK)  # seconds that a busy machine may take to set a scene
HANG = 30 + 5 * LULL  # seconds without an answer that count as a hang
FOREVER = 10**9  # calls
MIB = 1 << 18  # float32 elements
SECRET = "open sesame"
now = time.monotonic


def on(*transports: str) -> pytest.MarkDecorator:
    """For a test that does not apply to every transport."""
    return pytest.mark.parametrize("transport", transports)


class Status(enum.IntEnum):
    WRONG = -1
    OK = 0
    ARGUMENT = 1
    SETTING = 2
    RESOURCE = 3
    PEER = 4
    TIMEOUT = 5
    MISMATCH = 6
    ABORTED = 7
    TRANSPORT = 8
    INTERNAL = 9


def ranks_named(text: str) -> set[int]:
    return {int(number) for number in re.findall(r"\brank (\d+)", text)}


@dataclass
class Answer:
    status: Status
    began: float
    ended: float
    cpu: float
    text: str

    def has(self, status: Status, pattern: str = "") -> Answer:
        assert self.status == status and re.search(pattern, self.text), f"expected {status.name} /{pattern}/: {self}"
        return self

    def ok(self) -> Answer:
        return self.has(Status.OK)

    def blames(self, culprit: int, status: Status = Status.PEER, pattern: str = "") -> Answer:
        assert ranks_named(self.text) == {culprit}, f"expected rank {culprit} alone to be named: {self}"
        return self.has(status, pattern)

    def within(self, seconds: float, since: float = 0) -> Answer:
        """Counts from the start of the command, or from `since` if that is later."""
        took = self.ended - max(since, self.began)
        print(f"took {took:.3f} s of {seconds} s: {self.text}")
        assert took <= seconds + SLACK, f"took {took:.2f} s, more than {seconds} s and {SLACK} s of slack: {self}"
        return self


class Rank:
    def __init__(self, number: int, command: Sequence[str], environment: dict[str, str], folder: str) -> None:
        self.number = number
        self.log = tempfile.TemporaryFile()  # noqa: SIM115
        self.process = subprocess.Popen(
            command,
            env=environment,
            cwd=folder,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.log,
            bufsize=0,
            start_new_session=True,
        )
        assert self.process.stdin and self.process.stdout
        self.input, self.output = self.process.stdin, self.process.stdout
        self.pid = self.process.pid
        self.unread = b""

    def tell(self, *commands: str) -> None:
        self.input.write("".join(command + "\n" for command in commands).encode())

    def has_spoken(self, patience: float = 0) -> bool:
        waiter = select.poll()
        waiter.register(self.output, select.POLLIN)
        return bool(self.unread or waiter.poll(patience * 1000))

    def line(self) -> str:
        while b"\n" not in self.unread:
            held, self.unread = self.unread, b""
            assert self.has_spoken(HANG), f"rank {self.number} hangs"
            more = self.output.read(4096)
            assert more, f"rank {self.number} ended with {self.process.wait(HANG)}"
            self.unread = held + more
        line, self.unread = self.unread.split(b"\n", 1)
        return line.decode()

    def answer(self) -> Answer:
        status, began, ended, cpu, text = self.line().split(" ", 4)
        answer = Answer(Status(int(status)), float(began), float(ended), float(cpu), text)
        assert answer.status != Status.WRONG, f"rank {self.number}: {text}"
        return answer

    def do(self, command: str) -> Answer:
        self.tell(command)
        return self.answer()

    def census(self) -> dict[str, int]:
        return {name: int(value) for name, value in re.findall(r"(\w+)=(\d+)", self.do("census").ok().text)}

    def stderr(self) -> str:
        return os.pread(self.log.fileno(), 1 << 20, 0).decode(errors="replace")

    def warnings(self) -> list[str]:
        return re.findall(r"warning: (.*)", self.stderr())

    def kill(self) -> float:
        moment = now()
        os.kill(self.pid, signal.SIGKILL)
        return moment

    def stop(self) -> float:
        moment = now()
        os.kill(self.pid, signal.SIGSTOP)
        os.waitid(os.P_PID, self.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        return moment

    def resume(self) -> None:
        os.kill(self.pid, signal.SIGCONT)

    def leave(self) -> None:
        """Destroys its communicator, must then hold nothing but its one shareable file, and exits."""
        self.do("untouched").ok()
        self.do("destroy").ok()
        left = self.census()
        assert (left["threads"], left["mappings"]) == (1, 0) and left["descriptors"] <= 4, f"left over: {left}"
        self.input.close()
        assert self.process.wait(HANG) == 0, f"rank {self.number} ended with {self.process.returncode}"

    def end(self) -> None:
        """Ends the process and its children, in whatever state they are."""
        if self.process.returncode is None:
            os.killpg(self.pid, signal.SIGKILL)
        self.process.wait()
        for file in self.input, self.output, self.log:
            file.close()


def tell(ranks: Iterable[Rank], *commands: str) -> None:
    for rank in ranks:
        rank.tell(*commands)


def answers(ranks: Iterable[Rank]) -> list[Answer]:
    return [rank.answer() for rank in ranks]


def succeed(ranks: Sequence[Rank], *commands: str) -> list[Answer]:
    """Every rank runs the commands. Gives the answers to the last."""
    tell(ranks, *commands)
    return [[answer.ok() for answer in answers(ranks)] for _ in commands][-1]


def leave(ranks: Sequence[Rank]) -> None:
    succeed(ranks, "destroy")
    for rank in ranks:
        rank.leave()


def random_calls(seed: int, cases: int = FOREVER, most_bytes: int = 300000, misled: int = -1, culprit: int = -1) -> str:
    return f"random {seed} {cases} {most_bytes} {misled} {culprit}"


class Job:
    """Ranks that meet at a loopback address of this process's own. Keywords are settings, without TUTTI_.

    Their TCP links are encrypted, as they would be between hosts, and carry as many bytes as they are given.
    """

    ports = itertools.count()

    def __init__(self, transport: str, size: int, **settings: object) -> None:
        pid = os.getpid()
        self.address = f"127.{1 + (pid >> 16)}.{pid >> 8 & 255}.{pid & 255}", 20000 + next(self.ports) % 10000
        place = f"{self.address[0]}:{self.address[1]}"
        self.settings = {"TRANSPORT": transport, "SIZE": size, "RENDEZVOUS": place, "TIMEOUT": "10m"}
        self.settings |= {"SECRET": SECRET, "ENCRYPT": 1, "COMPRESS": 0, **settings}
        self.size = size
        self.ranks: list[Rank] = []
        self.folder = tempfile.TemporaryDirectory()

    def start(self, number: int, command: Sequence[str] = (PROGRAM,), **settings: object) -> Rank:
        environment = {name: value for name, value in os.environ.items() if not name.startswith("TUTTI_")}
        environment["TMPDIR"] = environment["HOME"] = self.folder.name
        for name, value in {**self.settings, "RANK": number, **settings}.items():
            environment["TUTTI_" + name] = str(value)
        self.ranks.append(Rank(number, command, environment, self.folder.name))
        return self.ranks[-1]

    def start_all(self) -> list[Rank]:
        return [self.start(number) for number in range(self.size)]

    def joined(self, linked: bool = True) -> list[Rank]:
        """Starts every rank. If `linked`, each has then exchanged data with every other."""
        ranks = self.start_all()
        succeed(ranks, "init", *["call alltoall"] * linked)
        return ranks

    def but(self, *absent: Rank) -> list[Rank]:
        return [rank for rank in self.ranks if rank not in absent]

    def __enter__(self) -> Job:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        with contextlib.ExitStack() as cleanup:
            cleanup.callback(self.folder.cleanup)
            for rank in self.ranks:
                cleanup.callback(rank.end)
                if failure and rank.stderr():
                    print(f"rank {rank.number} wrote: {rank.stderr()[:3000]}")
            files = os.listdir(self.folder.name) + [name for name in os.listdir("/dev/shm") if "tutti" in name]
            assert not files, f"files were left: {files}"
