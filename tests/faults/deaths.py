"""A rank is killed, or exits without destroying: within 1 s, every survivor names it."""

import time
from collections.abc import Sequence

from job import FOREVER, MIB, Job, Rank, Status, answers, leave, now, on, succeed, tell
from recovery import regroup


def mourn(survivors: Sequence[Rank], victim: Rank, moment: float) -> None:
    for answer in answers(survivors):
        answer.blames(victim.number, Status.PEER, rf"pid {victim.pid}\) exited").within(1, moment)
    for rank in survivors:
        rank.do("call barrier").blames(victim.number).within(1)
        rank.do("destroy").ok().within(1)
    leave(survivors)


def kill_during(transport: str, size: int, number: int, call: str, **settings: object) -> None:
    with Job(transport, size, **settings) as job:
        victim = job.joined()[number]
        tell(job.ranks, f"call {call} times={FOREVER}")
        time.sleep(0.1)
        mourn(job.but(victim), victim, victim.kill())


def test_killed_in_a_call(transport: str) -> None:
    kill_during(transport, 3, 0, "allreduce count=2")
    kill_during(transport, 3, 2, f"allreduce count={MIB} memory=allocated")
    kill_during(transport, 2, 1, f"broadcast count={MIB} memory=registered form=polled")
    kill_during(transport, 2, 0, f"alltoall count={MIB} form=waited", PROGRESS_THREAD=1)


@on("shm", "tcp")
def test_killed_far_away_in_a_ring(transport: str) -> None:
    with Job(transport, 12, ALGORITHM="allreduce:ring") as job:
        victim = job.joined(linked=False)[5]
        succeed(job.ranks, "call allreduce count=1000")
        tell(job.but(victim), "call allreduce count=1000")
        time.sleep(0.1)
        mourn(job.but(victim), victim, victim.kill())


def test_killed_before_any_call(transport: str) -> None:
    with Job(transport, 3) as job:
        victim = job.joined(linked=False)[0]
        moment = victim.kill()
        tell(job.but(victim), "call allreduce")
        mourn(job.but(victim), victim, moment)


def test_exits_without_destroying(transport: str) -> None:
    for command in "exit", "exec":
        with Job(transport, 3) as job:
            first, second, victim = job.joined()
            first.tell("recv 1 8")
            second.tell("recv 2 8")
            moment = now()
            victim.tell(command)
            mourn([first, second], victim, moment)


def test_survivors_exit_at_once(transport: str) -> None:
    """Each exit that follows is another death, which must not take the blame."""
    with Job(transport, 6) as job:
        victim = job.joined(linked=False)[3]
        tell(job.but(victim), "call barrier", "exit")
        moment = victim.kill()
        for answer in answers(job.but(victim)):
            answer.blames(3).within(1, moment)


@on("tcp")
def test_a_large_job_that_is_fully_linked(transport: str) -> None:
    """Beyond 32 ranks, most connections carry no news of a death. They must not show the exits that follow it first."""
    with Job(transport, 40) as job:
        victim = job.joined()[7]
        leavers, stayers = job.but(victim)[::3], job.but(victim, *job.but(victim)[::3])
        tell(job.but(victim), "call barrier")
        tell(leavers, "exit")
        moment = victim.kill()
        for answer in answers(job.but(victim)):
            answer.blames(7).within(1, moment)
        regroup(stayers)
        leave(stayers)


def test_destroys_without_calling(transport: str) -> None:
    with Job(transport, 3) as job:
        leaver = job.joined()[1]
        leaver.leave()
        tell(job.but(leaver), "call allreduce")
        for answer in answers(job.but(leaver)):
            answer.blames(1, Status.PEER, "destroyed its communicator").within(1)
        leave(job.but(leaver))


def test_death_spares_other_communicators(transport: str) -> None:
    with Job(transport, 4) as job:
        ranks = job.joined()
        for rank in ranks:
            rank.tell(f"split {rank.number % 2}")
        for answer in answers(ranks):
            answer.ok()
        ranks[3].kill()
        ranks[1].do("call barrier").blames(3, Status.PEER, "number 1 in this communicator")
        succeed(ranks[::2], f"call allreduce count={MIB}")
        leave(ranks[:3])
