"""Abort ends any wait, and shrink gives the survivors a communicator that works."""

import os
import time
from collections.abc import Sequence

from job import FOREVER, MIB, Job, Rank, Status, answers, leave, on, random_calls, succeed, tell


def regroup(survivors: Sequence[Rank], told: bool = False) -> None:
    """Shrinks. A rank that died meanwhile may be a member, on every survivor alike, and then they shrink again."""
    for attempt in range(2):
        if attempt or not told:
            tell(survivors, "shrink")
        sizes = {int(answer.ok().text) for answer in answers(survivors)}
        assert len(sizes) == 1, f"the survivors disagree on their number: {sizes}"
        if sizes == {len(survivors)} or not told:
            break
    for answer in succeed(survivors, "members"):
        assert answer.text.split() == [str(rank.number) for rank in survivors], answer
    succeed(survivors, random_calls(2, 4))


def test_abort_ends_a_call(transport: str) -> None:
    for call in "recv 2 8", f"call allreduce count={MIB} memory=allocated":
        with Job(transport, 3) as job:
            waiting = job.joined()[:2]
            waiting[1].do("abort-in 200")
            tell(waiting, call)
            for answer in answers(waiting):
                answer.blames(1, Status.ABORTED, "aborted").within(0.2 + 1)
            job.ranks[2].do("call barrier").blames(1, Status.ABORTED)
            regroup(job.ranks)
            leave(job.ranks)


@on("shm")
def test_a_rank_that_does_not_confirm_is_expelled(transport: str) -> None:
    """It has stopped with the other's buffer in its reach."""
    with Job(transport, 2) as job:
        waiting, stopped = job.joined()
        stopped.stop()
        moment = waiting.do("abort-in 500").ended + 0.5
        answer = waiting.do(f"call allreduce count={MIB} memory=allocated").has(Status.ABORTED).within(3 + 1, moment)
        assert answer.ended - moment > 3 - 0.1, f"too early: {answer}"
        regroup([waiting])
        waiting.leave()


@on("shm", "tcp")
def test_abort_ends_a_shrink(transport: str) -> None:
    with Job(transport, 2, STALL_WARNING="500ms") as job:
        waiting = job.joined()[0]
        waiting.do("abort-in 2000")
        waiting.do("shrink").has(Status.ABORTED).within(2 + 1)
        assert len(waiting.warnings()) == 1 and "rank 1" in waiting.warnings()[0], waiting.warnings()
        leave(job.ranks)


@on("shm", "tcp")
def test_cancel_ends_init(transport: str) -> None:
    for number in 0, 1:
        with Job(transport, 2) as job:
            alone = job.start(number)
            alone.do("cancel-in 200")
            alone.do("init").has(Status.ABORTED, "cancelled").within(0.2 + 1)
            alone.leave()
        with Job(transport, 3) as job:
            ranks = [job.start(0), job.start(1)]
            succeed(ranks, "census")
            cancelled = ranks[number].do("cancel-in 1500").ended
            tell(ranks, "init")
            ranks[number].answer().has(Status.ABORTED, "cancelled").within(1.5 + 1)
            ranks[1 - number].answer().blames(number, Status.ABORTED, "gave up").within(1 + number, cancelled + 1.5)
            leave(ranks)


def test_shrink_down_to_one(transport: str) -> None:
    with Job(transport, 4) as job:
        left = job.joined()
        for index in 0, 1, 1:
            tell(left, f"call allreduce count={MIB} memory=allocated times={FOREVER}")
            time.sleep(0.05)
            left.pop(index).kill()
            for answer in answers(left):
                answer.blames(index)
            regroup(left)
        leave(left)


def test_shrink_through_another_death(transport: str) -> None:
    """The second to die is the one that the others are waiting for, as their coordinator or as a voter."""
    for second in 0, 3:
        with Job(transport, 5) as job:
            ranks = job.joined(linked=False)
            left = job.but(ranks[2], ranks[second])
            ranks[2].kill()
            tell(left, "shrink")
            time.sleep(0.1)
            ranks[second].kill()
            regroup(left, told=True)
            leave(left)


@on("shm", "tcp")
def test_shrink_outlives_a_coordinator_that_decided(transport: str) -> None:
    """The stopped rank hears of the decision, the death and the next coordinator's poll all at once."""
    with Job(transport, 3) as job:
        coordinator, *left = job.joined()
        tell(left, "shrink")
        time.sleep(0.3)
        left[1].stop()
        coordinator.tell("shrink", "exit")
        time.sleep(0.3)
        left[1].resume()
        regroup(left, told=True)
        leave(left)


def test_shrink_expels_a_stopped_rank(transport: str) -> None:
    with Job(transport, 3) as job:
        victim = job.joined()[0]
        victim.stop()
        left = job.but(victim)
        succeed(left, "timeout 2000")
        tell(left, "call barrier")
        for answer in answers(left):
            answer.blames(0, Status.TIMEOUT)
        succeed(left, "timeout 0")
        regroup(left)
        victim.resume()
        victim.do("shrink").blames(0, Status.PEER, "expelled")
        succeed(left, random_calls(3, 4))
        leave(job.ranks)


def test_the_example_keeps_iterating(transport: str) -> None:
    with Job(transport, 4) as job:
        ranks = [job.start(number, [os.path.abspath("examples/shrink"), "2"]) for number in range(4)]
        for number, rank in enumerate(job.but(ranks[2])):
            assert rank.line() == f"rank {number} of 3: the total is {100 * sum(range(1001))}"
            assert "rank 2 (" in rank.stderr() and rank.process.wait(30) == 0
