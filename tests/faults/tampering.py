"""Somebody on the network reads nothing between hosts, and a bit that they flip never becomes a wrong result."""

import random

import pytest
from job import PROGRAM, Job, Status, answers, leave, on, random_calls, succeed, tell
from links import counter


@pytest.mark.parametrize(
    ("setting", "hosts", "overheard"), [("", "ab", "no"), ("0", "ab", "yes"), ("", "aa", "yes"), ("1", "aa", "no")]
)
def test_data_is_encrypted_between_hosts(setting: str, hosts: str, overheard: str) -> None:
    with Job("tcp", 2, ENCRYPT=setting) as job:
        sender, receiver = (job.start(number, HOST_ID=host) for number, host in enumerate(hosts))
        succeed(job.ranks, "init")
        for size in 64, 300000:
            sender.tell(f"send 1 {size}")
            receiver.do(f"recv 0 {size}").ok()
            sender.answer().ok()
        assert receiver.do("overheard").text == overheard
        leave(job.ranks)


@on("tcp")
def test_one_rank_cannot_turn_encryption_off(transport: str) -> None:
    with Job(transport, 2, ENCRYPT="") as job:
        tell([job.start(0), job.start(1, [PROGRAM], ENCRYPT=0)], "init")
        for answer in answers(job.ranks):
            answer.has(Status.SETTING, "TUTTI_ENCRYPT is unset on rank 0, but TUTTI_ENCRYPT is 0 on rank 1")


@on("tcp")
def test_a_flipped_bit_in_a_recent_message_heals(transport: str) -> None:
    with Job(transport, 2) as job:
        sender, receiver = job.joined()
        receiver.do("flip 60")
        sender.do("send 1 100").ok()
        receiver.do("recv 0 100").ok()
        succeed(job.ranks, random_calls(1, 5))
        assert [counter(rank, "links_healed") for rank in job.ranks] == [1, 1]
        assert "arrived damaged" in "".join(sender.warnings() + receiver.warnings())
        leave(job.ranks)


@on("tcp")
@pytest.mark.parametrize("seed", range(4))
def test_a_flipped_bit_in_a_call_heals_or_fails_it(transport: str, seed: int) -> None:
    """Every result is checked."""
    dice = random.Random(seed)
    with Job(transport, 3) as job:
        ranks = job.joined()
        dice.choice(ranks).do(f"flip {dice.randrange(10 ** (3 + seed))}")
        tell(ranks, "call allreduce count=1000 times=3", "call allreduce count=300000", "call barrier")
        outcomes = answers(ranks) + answers(ranks) + answers(ranks)
        if all(answer.status == Status.OK for answer in outcomes):
            assert sum(counter(rank, "links_healed") for rank in ranks) == 2
        for answer in outcomes:
            if answer.status != Status.OK:
                answer.has(Status.TRANSPORT, "damage")


@on("tcp")
@pytest.mark.parametrize("number", [0, 1])
def test_a_flipped_bit_at_the_start_is_survived_or_named(transport: str, number: int) -> None:
    """In the handshakes, the rounds of the rendezvous, the control plane, and the first link."""
    for offset in range(10, 2400, 190):
        with Job(transport, 2) as job:
            ranks = job.start_all()
            ranks[number].do(f"flip {offset}")
            tell(ranks, "init")
            started = answers(ranks)
            if any(answer.status != Status.OK for answer in started):
                started[number].has(Status.TRANSPORT, "damaged")
                if started[1 - number].status == Status.OK:
                    ranks[1 - number].do("call barrier").has(Status.PEER)
            else:
                succeed(ranks, "call allreduce count=100 times=3")
