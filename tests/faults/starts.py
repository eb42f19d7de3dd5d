"""Jobs that start badly: ranks that differ, are absent or come twice, ports that clash, and bad variables."""

import socket
import time

from job import LULL, PROGRAM, Job, Status, answers, leave, on, succeed, tell

DEADLINE = 1 + LULL


@on("shm", "tcp")
def test_versions_differ(transport: str) -> None:
    with Job(transport, 3) as job:
        ranks = [job.start(0), job.start(1), job.start(2, ["env", "PLAYED_VERSION=9.8.7", PROGRAM])]
        tell(ranks, "init")
        for answer in answers(ranks):
            answer.has(Status.SETTING, r"version is [\d.]+ on rank 0 and 9\.8\.7 on rank 2")
        leave(ranks)


def test_settings_differ(transport: str) -> None:
    odd = {"CHUNK": "8K", "TRANSPORT": "auto", "REPRODUCIBLE": "1", "ALGORITHM": "allreduce:ring", "RADIX": "3"}
    for name, value in ({"VERBS_CONNECT": "cm"} if transport == "verbs" else odd).items():
        with Job(transport, 3) as job:
            ranks = [job.start(0), job.start(1, [PROGRAM], **{name: value}), job.start(2)]
            tell(ranks, "init")
            for answer in answers(ranks):
                answer.has(Status.SETTING, f"TUTTI_{name} is .* on rank 0, but TUTTI_{name} is .* on rank 1")
            leave(ranks)


@on("shm")
def test_variables_are_checked(transport: str) -> None:
    with Job(transport, 1) as job:
        misspelt = job.start(0, TIMOUT="5s")
        misspelt.do("init").ok()
        assert misspelt.warnings() == ["TUTTI_TIMOUT is not a setting; did you mean TUTTI_TIMEOUT?"]
        job.start(0, TIMEOUT="soon").do("init").has(Status.SETTING, 'TUTTI_TIMEOUT is "soon".*500ms, 30s')
    with Job(transport, 4) as job:
        succeed([job.start(number, CHUNK=form) for number, form in enumerate(["1M", "1MiB", "1m", " 1M "])], "init")


@on("shm", "tcp")
def test_ranks_are_absent(transport: str) -> None:
    """Over TCP, and at the Unix socket where a job with no rendezvous meets."""
    place = {"RENDEZVOUS": ""} if transport == "shm" else {}
    with Job(transport, 4, TIMEOUT=f"{DEADLINE}s", STALL_WARNING=f"{DEADLINE - 1}s", **place) as job:
        ranks = [job.start(0), job.start(2)]
        succeed(ranks, "census")
        tell(ranks, "init")
        for answer in answers(ranks):
            answer.has(Status.TIMEOUT, ": rank 1, rank 3 did not join").within(DEADLINE + 2)
        assert [len(rank.warnings()) for rank in ranks] == [1, 1] and "rank 1, rank 3" in ranks[0].warnings()[0]
        leave(ranks)


@on("tcp")
def test_suspension_does_not_count(transport: str) -> None:
    """Rank 0 waits for a late rank, rank 1 for rank 0's verdict, and a rank of another job for its rank 0."""
    with Job(transport, 3, TIMEOUT=f"{DEADLINE}s") as job, Job(transport, 2, TIMEOUT=f"{DEADLINE}s") as other:
        waiting, late = [job.start(0), job.start(1), other.start(1)], [job.start(2), other.start(0)]
        succeed(waiting + late, "census")
        tell(waiting, "init")
        time.sleep(0.3)
        for rank in waiting:
            rank.stop()
        time.sleep(DEADLINE)
        for rank in waiting:
            rank.resume()
        assert not any(rank.has_spoken(0.1) for rank in waiting)
        succeed(late, "init")
        for answer in answers(waiting):
            answer.ok()


@on("tcp")
def test_rank_0_is_absent(transport: str) -> None:
    with Job(transport, 2, TIMEOUT="1s") as job:
        job.start(1).do("init").blames(0, Status.TIMEOUT, "did not answer at 127.*refused").within(1 + 2)


@on("tcp")
def test_killed_during_init(transport: str) -> None:
    for number in 0, 1:
        with Job(transport, 4) as job:
            ranks = [job.start(index) for index in range(3)]
            succeed(ranks, "census")
            tell(ranks, "init")
            time.sleep(0.5 + LULL / 2)
            moment = ranks[number].kill()
            for rank in job.but(ranks[number]):
                rank.answer().blames(number, Status.PEER, "exited during init").within(1 if rank.number else 2, moment)


@on("tcp")
def test_a_rank_comes_twice(transport: str) -> None:
    with Job(transport, 3) as job:
        tell([job.start(0), job.start(1), job.start(1)], "init")
        for answer in answers(job.ranks):
            answer.has(Status.SETTING, "rank 1 came twice")
    with Job(transport, 3) as job:
        tell([job.start(0), job.start(1, SIZE=2)], "init")
        for answer in answers(job.ranks):
            answer.has(Status.SETTING, "rank 1 has a job size of 2 and rank 0 has 3")


@on("tcp")
def test_the_port_is_taken(transport: str) -> None:
    with Job(transport, 2, TIMEOUT="1s") as job, socket.create_server(job.address):
        job.start(0).do("init").has(Status.RESOURCE, f"{job.address[1]}: the port is taken").within(1)
        job.start(1).do("init").has(Status.TIMEOUT, "something listens there").within(1 + 2)


@on("tcp")
def test_two_jobs_share_a_port(transport: str) -> None:
    """They are told apart by their secrets, or by the name that their launcher gave them."""
    for name in "TUTTI_SECRET", "TORCHELASTIC_RUN_ID":
        ours, theirs = (["env", "RANK=0", "WORLD_SIZE=2", f"{name}={value}", PROGRAM] for value in "ab")
        with Job(transport, 2) as job:
            first = job.start(0, ours)
            first.tell("init")
            job.start(1, theirs).do("init").has(Status.SETTING, "belongs to another job")
            job.start(0, theirs).do("init").has(Status.RESOURCE, "the port is taken")
            second = job.start(1, ours)
            second.do("init").ok()
            first.answer().ok()
            succeed([first, second], "call allreduce count=1000")


@on("shm", "tcp")
def test_restarts_on_the_same_port(transport: str) -> None:
    with Job(transport, 3) as job:
        for rank in job.joined():
            rank.kill()
        succeed(job.joined(), *["destroy", "init", "call allreduce"] * 5)
