#!/usr/bin/python3
"""Kills, stops, pauses, misleads or aborts a random rank, breaks links or cuts a port, among random calls.

A run fails on a hang, a wrong result, a wrong culprit, a write after an error, survivors that cannot shrink, or
anything left over. Its seed fixes everything but the timing. Run it from the build folder.
"""

import argparse
import collections
import contextlib
import io
import random
import signal
import sys
import time
import traceback
from concurrent.futures import ProcessPoolExecutor

import pytest
from job import LULL, Job, Rank, Status, answers, leave, now, random_calls, ranks_named, succeed, tell
from links import can_reset, reset_at_random
from networks import Switches
from recovery import regroup

DEADLINE = 1 + LULL
SILENCE = 5  # seconds until a host is dead, on shaped hosts
TRANSPORTS, MOST_RANKS = ["shm", "tcp", "auto"], 7


class Run:
    """Each fault gives the longest time that a survivor took to report it."""

    def __init__(self, seed: int, transports: list[str], most_ranks: int) -> None:
        self.seed, self.dice = seed, random.Random(seed)
        self.transport = self.dice.choice(transports)
        weights = {self.kill: 4, self.mislead: 3, self.stop: 2, self.pause: 1, self.abort: 1}
        if self.transport == "verbs" or (self.transport != "shm" and can_reset()):
            weights |= {self.break_links: 3, self.break_and_kill: 2}
        if self.transport == "shaped":
            weights = {self.outage: 3, self.partition: 3, self.kill: 1, self.pause: 1, self.abort: 1}
        self.fault = self.dice.choices(list(weights), list(weights.values()))[0]
        self.job = Job(self.transport, self.dice.randint(2, most_ranks))
        self.most_bytes = self.dice.choice([100, 30000, 300000, 1000000])
        self.slowness = 10 if self.transport == "verbs" else 1

    def __call__(self) -> float:
        if self.transport == "shaped":
            return self.on_shaped_hosts()
        with self.job as job:
            for number in range(job.size):
                job.start(
                    number,
                    HOST_ID=self.dice.choice("ab") if self.transport == "auto" else "",
                    PROGRESS_THREAD=int(self.dice.random() < 0.2),
                )
            return self.strike()

    def on_shaped_hosts(self) -> float:
        hosts = self.dice.randint(2, min(4, self.job.size))
        slow = self.dice.choice(["", f"h{self.dice.randrange(hosts)}:4mbit"])
        self.most_bytes = min(self.most_bytes, 30000)
        self.job.settings |= {"TRANSPORT": "auto", "RENDEZVOUS": "h0:7000", "KEEPALIVE": f"{SILENCE}s"}
        with Switches(hosts, "400mbit", slow=slow) as self.switches, self.job as job:
            for number in range(job.size):
                self.switches.start(job, number)
            return self.strike()

    def strike(self) -> float:
        # The second of two cannot go on while the first is stopped.
        spared = self.fault == self.stop and self.job.size == 2
        self.victim = self.dice.choice(self.job.ranks[spared:])
        self.others = self.job.but(self.victim)
        tell(self.job.ranks, "init")
        return self.fault()

    def joined(self) -> None:
        for answer in answers(self.job.ranks):
            answer.ok()

    def delay(self, longest: float) -> float:
        return longest * self.slowness * 1000 ** -self.dice.random()

    def calls(self, **how: int) -> str:
        return random_calls(self.seed, most_bytes=self.most_bytes, **how)

    def recover(self, left: list[Rank]) -> None:
        """Sometimes another rank dies while they shrink."""
        second = self.dice.choice(left) if len(left) > 1 and self.dice.random() < 0.4 else None
        succeed(left, "timeout 0")
        if second:
            tell(left, "shrink")
            time.sleep(self.delay(0.005))
            second.kill()
            left = [rank for rank in left if rank is not second]
        regroup(left, told=bool(second))
        leave(left)

    def kill(self) -> float:
        """From the moment that the victim has joined, when others may still be in init."""
        tell(self.job.ranks, self.calls())
        self.victim.answer().ok()
        time.sleep(self.delay(0.3))
        moment = self.victim.kill()
        inits, calls = answers(self.others), answers(self.others)
        errors = [init if init.status else call for init, call in zip(inits, calls, strict=True)]
        for error in errors:
            error.blames(self.victim.number).within(1, moment)
        (leave if any(init.status for init in inits) else self.recover)(self.others)
        return max(error.ended for error in errors) - moment

    def mislead(self) -> float:
        self.joined()
        moment = now()
        tell(self.job.ranks, self.calls(misled=self.dice.randrange(6), culprit=self.victim.number))
        errors = answers(self.job.ranks)
        for error in errors:
            error.has(Status.MISMATCH, "called .*, but .* called").within(2, moment)
            assert self.victim.number in ranks_named(error.text), error
        self.recover(self.job.ranks)
        return max(error.ended for error in errors) - moment

    def stop(self) -> float:
        self.joined()
        tell(self.job.ranks, f"timeout {DEADLINE * 1000:.0f}", self.calls())
        self.joined()
        time.sleep(self.delay(0.3))
        moment = self.victim.stop()
        errors = answers(self.others)
        for error in errors:
            error.blames(self.victim.number, Status.TIMEOUT).within(DEADLINE + 2, moment)
        succeed(self.others, "timeout 0")
        regroup(self.others)
        self.victim.resume()
        assert self.victim.answer().status in (Status.TIMEOUT, Status.PEER)
        succeed(self.others, self.calls(cases=2))
        leave(self.job.ranks)
        return max(error.ended for error in errors) - moment - DEADLINE

    def pause(self) -> float:
        self.joined()
        tell(self.job.ranks, self.calls(cases=8))
        time.sleep(self.delay(0.05))
        self.victim.stop()
        time.sleep(self.dice.uniform(0, 1.5))
        self.victim.resume()
        self.joined()
        leave(self.job.ranks)
        return 0

    def outage(self) -> float:
        self.joined()
        host = self.victim.number % self.switches.hosts
        tell(self.job.ranks, self.calls(cases=30))
        time.sleep(self.delay(0.3))
        self.switches.cut(host)
        time.sleep(self.dice.uniform(0, SILENCE - 1))
        self.switches.mend(host)
        self.joined()
        succeed(self.job.ranks, "call barrier")
        leave(self.job.ranks)
        return 0

    def partition(self) -> float:
        self.joined()
        host = self.victim.number % self.switches.hosts
        cut_off = self.job.ranks[host :: self.switches.hosts]
        losers, winners = sorted([cut_off, self.job.but(*cut_off)], key=lambda side: (len(side), -side[0].number))
        tell(self.job.ranks, self.calls())
        time.sleep(self.delay(0.3))
        self.switches.cut(host)
        moment = now()
        errors = [
            error.has(Status.PEER, "fell silent").within(SILENCE + 3, moment) for error in answers(self.job.ranks)
        ]
        if self.dice.random() < 0.5:
            self.switches.mend(host)
        tell(losers, "shrink")
        regroup(winners)
        for answer in answers(losers):
            answer.has(Status.PEER, "cannot shrink")
        leave(self.job.ranks)
        return max(error.ended for error in errors) - moment - SILENCE

    def call_over_breaking_links(self, calls: str) -> None:
        if self.transport == "verbs":
            self.dice.choice(self.job.ranks).do(f"break-in {self.delay(0.1) * 1000:.0f}").ok()
            tell(self.job.ranks, calls)
            time.sleep(self.delay(0.2))
        else:
            tell(self.job.ranks, calls)
            reset_at_random(self.job.ranks, self.dice, 3)

    def break_links(self) -> float:
        self.joined()
        succeed(self.job.ranks, "call alltoall")
        for _ in range(3):
            self.call_over_breaking_links(self.calls(cases=20 // self.slowness))
            self.joined()
        succeed(self.job.ranks, "call alltoall")
        leave(self.job.ranks)
        return 0

    def break_and_kill(self) -> float:
        self.joined()
        succeed(self.job.ranks, "call alltoall")
        self.call_over_breaking_links(self.calls())
        moment = self.victim.kill()
        errors = answers(self.others)
        for error in errors:
            error.blames(self.victim.number).within(1, moment)
        self.recover(self.others)
        return max(error.ended for error in errors) - moment

    def abort(self) -> float:
        self.joined()
        delay = self.delay(0.3)
        moment = self.victim.do(f"abort-in {delay * 1000:.0f}").ended + delay
        tell(self.job.ranks, self.calls())
        errors = answers(self.job.ranks)
        for error in errors:
            error.blames(self.victim.number, Status.ABORTED).within(1, moment)
        self.recover(self.job.ranks)
        return max(error.ended for error in errors) - moment


@pytest.mark.parametrize("seed", range(1, 41))
def test_a_random_fault(seed: int) -> None:
    Run(seed, TRANSPORTS, MOST_RANKS)()


def attempt(seed: int, transports: list[str], most_ranks: int) -> tuple[str, float | None]:
    run = Run(seed, transports, most_ranks)
    with contextlib.redirect_stdout(io.StringIO()) as said:
        try:
            return run.fault.__name__, run()
        except (AssertionError, OSError):
            title = f"seed {seed}: {run.fault.__name__} among {run.job.size} ranks on {run.transport}"
            print(title, said.getvalue(), traceback.format_exc(), sep="\n", file=sys.stderr)
            return run.fault.__name__, None


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1, help="of the first run; the others count up from it")
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--at-once", type=int, default=4)
    parser.add_argument("--most-ranks", type=int, default=MOST_RANKS)
    parser.add_argument(
        "--transports", nargs="+", default=TRANSPORTS, help="auto plays two hosts; shaped makes several"
    )
    given = parser.parse_args()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("timed out"))
    delays = collections.defaultdict(list)
    with ProcessPoolExecutor(given.at_once) as pool:
        seeds = range(given.seed, given.seed + given.runs)
        for fault, delay in pool.map(attempt, seeds, [given.transports] * given.runs, [given.most_ranks] * given.runs):
            delays["failed" if delay is None else fault].append(delay or 0)
    failed = len(delays.pop("failed", []))
    for fault, times in sorted(delays.items()):
        print(f"{fault}: {len(times)} runs; median {sorted(times)[len(times) // 2]:.3f} s, longest {max(times):.3f} s")
    print(f"{given.runs - failed} of {given.runs} runs were clean")
    return failed > 0


if __name__ == "__main__":
    sys.exit(main())
