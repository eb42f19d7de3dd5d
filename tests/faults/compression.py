"""A TCP link compresses where it is slow, and results stay the same, with encryption and healing too."""

import random

import pytest
from job import HANG, MIB, Job, answers, leave, now, on, random_calls, succeed, tell
from links import counter, reset_at_random, resets  # noqa: F401
from networks import Switches

BYTES = 16 << 20


@on("tcp")
@pytest.mark.parametrize("encrypt", [0, 1])
def test_compressed_links_heal(transport: str, encrypt: int, resets: None) -> None:  # noqa: F811
    """One rank does not compress, and reads what the others do."""
    with Job(transport, 3, ENCRYPT=encrypt) as job:
        ranks = [job.start(number, COMPRESS=min(number, 1)) for number in range(3)]
        succeed(ranks, "init", "call alltoall")
        dice, deadline = random.Random(1), now() + HANG
        while sum(counter(rank, "links_healed") for rank in ranks) < 2 * 5:
            assert now() < deadline
            tell(ranks, f"call allreduce count={2 * MIB + 1} times=3", random_calls(dice.randrange(1000), 5))
            while not ranks[0].has_spoken():
                reset_at_random(ranks, dice, 1)
            for answer in answers(ranks) + answers(ranks):
                answer.ok()
        assert [counter(rank, "tcp_bytes_saved") > 0 for rank in ranks] == [False, True, True]
        leave(ranks)


@pytest.mark.parametrize(("setting", "shrinks"), [("", True), ("0", False)])
def test_a_slow_port_carries_fewer_bytes(setting: str, shrinks: bool) -> None:
    with Switches(2, "400mbit") as switches, switches.job(2, COMPRESS=setting) as job:
        sender, receiver = switches.join(job)
        before = switches.sent("eth0")
        sender.tell(f"send 1 {BYTES}")
        receiver.do(f"recv 0 {BYTES}").ok()
        sender.answer().ok()
        carried, saved = switches.sent("eth0") - before, counter(sender, "tcp_bytes_saved")
        assert (carried < BYTES * 0.6, saved > BYTES * 0.4) == (shrinks, shrinks)
        leave(job.ranks)
