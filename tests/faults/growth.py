"""A job admits newcomers, and shrinks and grows in turn, whoever dies when."""

import random
import socket
import time

import pytest
from job import Job, Status, answers, leave, on, random_calls, succeed, tell


def knock(job, **settings):
    newcomer = job.start(len(job.ranks), **settings)
    newcomer.do("census")
    newcomer.tell("join")
    return newcomer


def verify(ranks):
    for answer in succeed(ranks, "members"):
        assert answer.text.split() == [str(rank.number) for rank in ranks], answer
    succeed(ranks, random_calls(len(ranks), 3, 50000))


def admit(ranks, newcomer):
    assert {answer.text for answer in succeed(ranks, "grow 1 -1")} == {str(len(ranks) + 1)}
    newcomer.answer().ok()
    return [*ranks, newcomer]


def regroup_with(members, newcomer):
    """After a member's death. A newcomer that rank 0 did not live to admit comes again."""
    tell(members, "shrink")
    while not members[0].has_spoken(0.01):
        if newcomer.has_spoken():
            newcomer.answer().ok()
            newcomer.tell("shrink")
            assert {answer.ok().text for answer in answers([*members, newcomer])} == {str(len(members) + 1)}
            return [*members, newcomer]
    assert {answer.ok().text for answer in answers(members)} == {str(len(members))}
    return admit(members, newcomer)


def test_a_job_grows_from_one(transport):
    """With no secret, and so at a Unix socket."""
    with Job(transport, 1, SECRET="") as job:
        ranks = job.joined()
        for _ in range(3):
            verify(ranks := admit(ranks, knock(job)))
        leave(ranks)


@on("shm")
def test_a_job_takes_those_that_come_and_no_more_than_it_wants(transport):
    with Job(transport, 2) as job:
        ranks = job.joined()
        succeed(ranks, "timeout 2000")
        for answer in succeed(ranks, "grow 1 2500"):
            assert answer.text == "0" and answer.ended - answer.began > 2.4
        succeed(ranks, "timeout 0")
        newcomers = [knock(job) for _ in range(3)]
        assert {answer.text for answer in succeed(ranks, "grow 2 -1")} == {"4"}
        while sum(newcomer.has_spoken(0.01) for newcomer in newcomers) < 2:
            continue
        admitted = [newcomer for newcomer in newcomers if newcomer.has_spoken()]
        assert len([answer.ok() for answer in answers(admitted)]) == 2
        assert {answer.text for answer in succeed(ranks + admitted, "grow 5 1500")} == {"5"}
        job.but(*ranks, *admitted)[0].answer().ok()
        assert {answer.text for answer in succeed(job.ranks, "grow 0 0")} == {"5"}
        leave(job.ranks)


def test_shrinking_and_growing_leak_nothing(transport):
    """One rank lasts throughout. It starts as the last, so at first it is rank 0 that dies."""
    with Job(transport, 3) as job:
        ranks, counts = job.joined(), []
        lasting = ranks[-1]
        for _ in range(8):
            ranks.pop(ranks[0] is lasting).kill()
            succeed(ranks, "shrink")
            verify(ranks := admit(ranks, knock(job)))
            succeed(ranks, "call alltoall")
            counts.append({name: lasting.census()[name] for name in ("descriptors", "threads", "mappings")})
        assert counts[-1] == counts[3], counts
        leave(ranks)


@on("shm", "tcp")
@pytest.mark.parametrize("seed", range(12))
def test_a_death_in_the_middle_of_growing(transport, seed):
    """The victim dies at some point of the time that the last growth took. The others all grow, or none does."""
    with Job(transport, 3) as job:
        ranks, newcomer = job.joined(), knock(job)
        took = max(answer.ended - answer.began for answer in succeed(ranks, "grow 1 -1"))
        newcomer.answer().ok()
        ranks.append(newcomer)
        newcomer = knock(job)
        victim = [ranks[0], ranks[2], newcomer][seed % 3]
        members = [rank for rank in ranks if rank is not victim]
        tell(ranks, "grow 1 500")
        time.sleep(random.Random(seed).uniform(0, took))
        victim.kill()
        victim.process.wait()
        outcomes = {answer.status == Status.OK and answer.text == "5" for answer in answers(members)}
        assert len(outcomes) == 1, "some members have grown, and others have not"
        if victim is not newcomer:
            members = regroup_with(members, newcomer)
        else:
            succeed(members, "shrink")
        verify(members)
        leave(members)


@on("shm")
def test_a_newcomer_that_does_not_fit_leaves_the_job_unharmed(transport):
    with Job(transport, 2, KEEPALIVE="2s") as job:
        ranks = job.joined()
        stranger = knock(job, SECRET="another")
        while not stranger.has_spoken():
            assert {answer.text for answer in succeed(ranks, "grow 1 200")} == {"0"}
        stranger.answer().has(Status.SETTING, "another TUTTI_SECRET")

        misfit = knock(job, CHUNK="16K")
        tell(ranks, "grow 1 -1")
        for answer in answers([*ranks, misfit]):
            answer.has(Status.SETTING, "TUTTI_CHUNK .* on rank 0, but .* on rank 2")

        stopped = knock(job)
        tell(ranks, "grow 2 1500")
        time.sleep(1)
        stopped.stop()
        for answer in answers(ranks):
            answer.has(Status.TIMEOUT, "rank 2 did not join within 2").within(1.5 + 2 + 1)
        verify(ranks)
        stopped.resume()
        verify(admit(ranks, stopped))


@on("shm")
def test_what_growth_lacks_is_named(transport):
    with Job(transport, 2) as job:
        ranks = job.joined()
        ranks[0].do("grow -1 0").has(Status.ARGUMENT, "newcomers is -1")
        knock(job, RENDEZVOUS="left:1,right:2").answer().has(Status.SETTING, "the same port")
        knock(job, RENDEZVOUS="").answer().has(Status.SETTING, "TUTTI_RENDEZVOUS")
        knock(job, TIMEOUT="200ms").answer().has(Status.TIMEOUT, "no job at .* admitted this process within 200 ms")
        with socket.create_server(job.address):
            tell(ranks, "grow 1 0")
            for answer in answers(ranks):
                answer.has(Status.RESOURCE, "cannot listen for newcomers")
        verify(ranks)
