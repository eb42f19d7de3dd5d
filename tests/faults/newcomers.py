"""Growing across hosts is all or nothing on a bad network, and any host of the job leads a newcomer to it."""

import random

from growth import admit, knock, verify
from job import HANG, PROGRAM, Job, Rank, Status, answers, leave, now, on, succeed, tell
from links import connections, reset, resets  # noqa: F401
from networks import Switches


def knock_from(switches: Switches, job: Job, host: int, place: str) -> Rank:
    command = [*switches.head, "ip", "netns", "exec", f"h{host}", PROGRAM]
    newcomer = job.start(len(job.ranks), command, RENDEZVOUS=place)
    newcomer.do("census")
    newcomer.tell("join")
    return newcomer


@on("tcp")
def test_resets_while_growing_kill_nobody(transport: str, resets: None) -> None:  # noqa: F811
    """Of the old job's connections, the new job's and the newcomer's alike."""
    dice, deadline = random.Random(1), now() + HANG
    with Job(transport, 2) as job:
        ranks = list(job.joined())
        while len(ranks) < 6:
            newcomer, outcomes = knock(job), {False}
            while outcomes == {False}:
                assert now() < deadline
                tell(ranks, "grow 1 -1")
                for _ in range(dice.randrange(4)):
                    if found := sorted(connections(dice.choice([*ranks, newcomer]))):
                        reset(dice.choice(found))
                outcomes = {answer.status == Status.OK for answer in answers(ranks)}
                assert len(outcomes) == 1, "some members have grown, and others have not"
                if outcomes == {True}:
                    newcomer.answer().ok()
                    ranks.append(newcomer)
                verify(ranks)
        leave(ranks)


def test_a_newcomer_that_cannot_reach_a_member_gets_nobody_expelled() -> None:
    with Switches(3, "unshaped") as switches, switches.job(2) as job:
        members = list(switches.join(job))
        switches.run("ip -n h2 route add prohibit 10.77.0.2/32")
        newcomer = knock_from(switches, job, 2, "h0:7000")
        tell(members, "grow 1 -1")
        for answer in answers(members):
            answer.has(Status.PEER, r"cannot grow: .*rank . .*cannot reach rank . .* at 10.77.0.[23]:")
        verify(members)
        switches.run("ip -n h2 route del prohibit 10.77.0.2/32")
        verify(admit(members, newcomer))
        leave(job.ranks)


def test_any_host_leads_to_the_job_after_rank_0_has_gone() -> None:
    """The job's own address is that of a host which no longer answers."""
    with Switches(3, "unshaped") as switches, Job("auto", 3, RENDEZVOUS="10.77.0.1:7000") as job:
        ranks = switches.join(job)[1:]
        job.ranks[0].kill()
        succeed(ranks, "shrink")
        switches.run("ip link set h0-eth0 nomaster")
        for host, place in (1, "h2:7000"), (2, "localhost:7000"), (2, "h0:7000,h1:7000,h2:7000"):
            newcomer = knock_from(switches, job, host, place)
            deadline = now() + HANG
            while {answer.text for answer in succeed(ranks, "grow 1 50")} == {"0"}:
                assert now() < deadline
            newcomer.answer().ok()
            ranks.append(newcomer)
            verify(ranks)
        leave(ranks)
