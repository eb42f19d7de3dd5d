"""Ports that are cut or slow, on the hosts of scripts/cluster. tests/control has the same at full length, simulated."""

from __future__ import annotations

import time
from collections.abc import Sequence

import pytest
from job import FOREVER, Job, Rank, Status, answers, leave, random_calls, ranks_named, succeed, tell
from networks import Switches
from recovery import regroup

LIMIT = 3  # seconds


def linked(switches: Switches, job: Job) -> list[Rank]:
    succeed(switches.join(job), "call alltoall")
    return job.ranks


def finish(ranks: Sequence[Rank]) -> None:
    for answer in answers(ranks):
        answer.ok()
    succeed(ranks, random_calls(5, 3, most_bytes=1000))
    leave(ranks)


def test_an_outage_costs_a_pause_and_a_warning() -> None:
    with Switches(2, "1gbit") as switches, switches.job(4) as job:
        ranks = linked(switches, job)
        switches.cut(1)
        tell(ranks, "call allreduce count=1000")
        assert not ranks[0].has_spoken(8) and not ranks[0].warnings()
        while not (ranks[0].warnings() and ranks[1].warnings()):
            assert not ranks[0].has_spoken(0.1)
        switches.mend(1)
        for rank, host in zip(ranks, ("h1", "h0"), strict=False):
            assert rank.warnings() == [f"no answer from host {host} for 10 s; the job waits for 60 s (TUTTI_KEEPALIVE)"]
        assert not ranks[2].warnings() and not ranks[3].warnings()
        finish(ranks)


@pytest.mark.parametrize("lost", [0, 2])
def test_only_the_majority_goes_on(lost: int) -> None:
    with Switches(3, "1gbit") as switches, switches.job(6, KEEPALIVE=f"{LIMIT}s") as job:
        minority = linked(switches, job)[lost::3]
        majority = job.but(*minority)
        switches.cut(lost)
        tell(job.ranks, f"call allreduce times={FOREVER}")
        for answer in answers(majority):
            assert {number % 3 for number in ranks_named(answer.has(Status.PEER, "fell silent").text)} == {lost}
        for rank in minority:
            rank.answer().has(Status.PEER, "cut off from the majority")
            rank.do("shrink").has(Status.PEER, "no majority")
        regroup(majority)
        switches.mend(lost)
        time.sleep(1.5)
        succeed(majority, random_calls(6, 3))
        leave(majority)
        for rank in minority:
            rank.do("shrink").has(Status.PEER, "cannot shrink")
        leave(minority)


def test_a_minority_goes_on_by_choice() -> None:
    with Switches(2, "1gbit") as switches, switches.job(3, KEEPALIVE=f"{LIMIT}s", MINORITY=1) as job:
        ranks = linked(switches, job)
        switches.cut(1)
        tell(ranks, "call barrier")
        for answer in answers(ranks):
            answer.has(Status.PEER, "fell silent")
        regroup(ranks[::2])
        regroup([ranks[1]])
        leave(ranks)


def test_a_stale_accusation_expels_nobody() -> None:
    """The rank that is cut off misses its deadline, and its verdict arrives after the outage."""
    with Switches(3, "1gbit") as switches, switches.job(3) as job:
        ranks = linked(switches, job)
        ranks[2].do("timeout 1500").ok()
        switches.cut(2)
        tell(ranks, "call barrier")
        ranks[2].answer().has(Status.TIMEOUT)
        ranks[2].do("timeout 0").ok()
        switches.mend(2)
        for answer in answers(ranks[:2]):
            assert answer.status in (Status.OK, Status.TIMEOUT), answer
        regroup(ranks)
        leave(ranks)


def test_hosts_that_others_reach_stay() -> None:
    with Switches(3, "1gbit") as switches, switches.job(3, KEEPALIVE="2s") as job:
        ranks = linked(switches, job)
        switches.run("ip -n h0 route add prohibit 10.77.0.3", "ip -n h2 route add blackhole 10.77.0.1")
        tell(ranks, "call alltoall")
        assert not ranks[0].has_spoken(2 + 3.5)
        switches.run("ip -n h0 route del 10.77.0.3", "ip -n h2 route del 10.77.0.1")
        finish(ranks)


def test_a_slow_host_is_alive() -> None:
    """Its port's queue holds more than the limit, and its transfer takes longer than the deadline."""
    settings = {"KEEPALIVE": f"{LIMIT}s", "TIMEOUT": "5s"}
    with Switches(3, "400mbit", slow="h2:1mbit") as switches, switches.job(3, **settings) as job:
        ranks = linked(switches, job)
        ranks[0].tell("send 2 900000")
        ranks[2].tell("recv 0 900000")
        tell(ranks, "call barrier")
        ranks[0].answer().ok()
        received = ranks[2].answer().ok()
        assert received.ended - received.began > 5
        finish(ranks)


def test_destroy_waits_while_data_is_owed() -> None:
    with Switches(2, "400mbit", slow="h1:200kbit") as switches, switches.job(2) as job:
        ranks = linked(switches, job)
        tell(ranks, "call broadcast count=10000 times=5", "destroy")
        for rank in ranks * 2:
            rank.answer().ok()
        leave(ranks)


def test_destroy_reports_data_that_was_not_delivered() -> None:
    with Switches(2, "1gbit") as switches, switches.job(2, KEEPALIVE="2s") as job:
        sender = linked(switches, job)[0]
        switches.cut(1)
        sender.do("send 1 8").ok()
        sender.do("destroy").blames(1, Status.PEER, "not delivered: it fell silent")
