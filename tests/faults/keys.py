"""With no secret, a job on one host meets at a Unix socket, and one across hosts by the user's key file."""

import hashlib
from pathlib import Path

import pytest
from admission import listeners
from hosts import Hosts
from job import PROGRAM, Job, Rank, Status, answers, leave, on, succeed, tell

REMEDY = "give every rank the same TUTTI_SECRET, or every host the same ~/.tutti/key"
PLACES = {"by hand": ["TUTTI_RENDEZVOUS=left:7000"], "as under torchrun": ["MASTER_ADDR=left"]}


def start(hosts: Hosts, job: Job, homes: list[Path], place: str = "by hand") -> list[Rank]:
    for number in range(job.size):
        job.start(number, [*hosts.on(number % 2, "env"), f"HOME={homes[number % 2]}", *PLACES[place], PROGRAM])
    succeed(job.ranks, "census")
    tell(job.ranks, "init")
    return job.ranks


@pytest.mark.parametrize(
    "variables", [[], ["TUTTI_RENDEZVOUS=", "MASTER_ADDR=node7", "WORLD_SIZE=2", "LOCAL_WORLD_SIZE=2"]]
)
def test_one_host_needs_no_port_and_no_file(variables: list[str]) -> None:
    with Job("auto", 2, SECRET="") as job:
        root, other = (job.start(number, ["env", *variables, f"RANK={number}", PROGRAM]) for number in (0, 1))
        root.tell("init")
        while not (found := listeners(root, expected=False)):
            assert not root.has_spoken(0.01), root.answer()
        assert all(isinstance(address, str) for address in found)
        other.do("init").ok()
        root.answer().ok()


@pytest.mark.parametrize("place", PLACES)
def test_hosts_that_share_a_home_folder_meet(place: str, tmp_path: Path) -> None:
    with Hosts() as hosts, Job("auto", 4, SECRET="", RENDEZVOUS="") as job:
        for answer in answers(start(hosts, job, [tmp_path] * 2, place)):
            answer.ok()
        succeed(job.ranks, "call allreduce")
        (key,) = (tmp_path / ".tutti").iterdir()
        assert (key.name, key.stat().st_mode & 0o777, len(key.read_text().strip())) == ("key", 0o600, 64)
        leave(job.ranks)


@pytest.mark.parametrize("place", PLACES)
def test_hosts_with_no_key_in_common_are_refused_at_once(place: str, tmp_path: Path) -> None:
    homes = [tmp_path / "left", tmp_path / "right"]
    for home in homes:
        home.mkdir()
    with Hosts() as hosts, Job("auto", 4, SECRET="", RENDEZVOUS="") as job:
        for answer in answers(start(hosts, job, homes, place)):
            answer.has(Status.SETTING, f"does not have the key in .*/.tutti/key; {REMEDY}$").within(3)


def test_a_key_file_that_will_not_do_is_named(tmp_path: Path) -> None:
    def init(home: Path, complaint: str) -> None:
        job.start(1, ["env", f"HOME={home}", PROGRAM]).do("init").has(Status.SETTING, complaint).within(1)

    with Job("auto", 2, SECRET="", RENDEZVOUS="elsewhere:7000") as job:
        init(tmp_path / "absent", f"cannot make .*/absent/.tutti: No such file.*{REMEDY}")
        key = tmp_path / ".tutti/key"
        key.parent.mkdir()
        key.write_text("\n")
        key.chmod(0o640)
        init(tmp_path, "other users have access to .*/key.*chmod 600")
        key.chmod(0o600)
        init(tmp_path, "/key is empty")


@on("shm")
def test_what_carries_the_start_does_not_carry_the_key(transport: str, tmp_path: Path) -> None:
    """As PyTorch's store does. A listener's name is a digest of the key, so a guess at that can be checked."""

    def digest(data: bytes) -> bytes:
        return hashlib.blake2b(data, digest_size=32).digest()

    with Job(transport, 3, SECRET="") as job:
        succeed(job.start_all(), f"init-by-files {tmp_path}")
        (name,) = listeners(job.ranks[0])
        fingerprint = int(str(name).split("-")[1]).to_bytes(8, "little")
        said = b"".join(path.read_bytes() for path in tmp_path.iterdir())
        pieces = [said[at : at + 32] for at in range(len(said))]
        assert len(said) > 500
        assert not any(digest(key).startswith(fingerprint) for piece in pieces for key in (piece, digest(piece)))
