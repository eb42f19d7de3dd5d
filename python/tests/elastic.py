"""Groups that lose and gain ranks."""

import ctypes
import os
import re
import runpy
import signal
import subprocess
import time
from datetime import timedelta
from pathlib import Path

import harness
import pytest
import torch
import torch.distributed as dist
import tutti_torch
from harness import announce, await_event, job, join

ROOT = Path(__file__).parents[2]
example = runpy.run_path(str(ROOT / "examples/elastic_training.py"))
# The limit on silence is a minute. OUTAGE_MINUTE=60 runs the outages at their real lengths.
MINUTE = float(os.environ.get("OUTAGE_MINUTE", "3"))


def gathered(value, group=None):
    dist.all_gather_object(found := [None] * dist.get_world_size(group), value, group)
    return found


@pytest.mark.parametrize("seed", [0, 1, 2, 5])  # between them, they kill each rank
def test_training_outlives_a_rank_and_gains_another(seed, capfd):
    def launch(rank, size):
        assert not example["main"](seed)

    assert harness.exit_codes(harness.start(launch, 1, joins=False)) == [0]
    output = capfd.readouterr().out
    print(output)
    ((killed, victim),) = re.findall(r"(\S+) rank (\d): is killed", output)
    assert len(re.findall(rf"rank {victim} \(.*exited", output)) == 3
    resumed = re.findall(r"(\S+) rank \d: trains with 3 ranks", output)
    assert len(resumed) == 3 and max(map(float, resumed)) - float(killed) < 2
    endings = re.findall(r"ends at step .*", output)
    assert len(endings) == 4 and len(set(endings)) == 1


def train_through_a_cut(minutes, folder, capfd):
    """On three hosts, of which the one that writes the checkpoints is cut off after its first."""
    command = [ROOT / "scripts/cluster", "3", "unshaped", "sh", "-c", "echo && exec cat"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as cluster:
        if not cluster.stdout.readline():
            pytest.skip("cannot make network namespaces")

        def be_rank(rank, size):
            signal.alarm(int(harness.SECONDS_ALLOWED + minutes * MINUTE))
            os.close(cluster.stdin.fileno())
            with open(f"/proc/{cluster.pid}/root/run/netns/h{rank}") as host:
                assert ctypes.CDLL(None).setns(host.fileno(), 0) == 0
            os.environ |= {"HOME": str(folder), "TUTTI_HOST_ID": f"h{rank}"}
            if MINUTE != 60:
                os.environ["TUTTI_KEEPALIVE"] = f"{MINUTE}s"
            example["founder"](example["job_across"]([f"10.77.0.{host + 1}" for host in range(size)], folder), rank)

        def set_port(*words):
            ip = ["nsenter", f"--target={cluster.pid}", "--net", "ip", "link", "set", "h0-eth0"]
            subprocess.run([*ip, *words], check=True, timeout=10)

        ranks, deadline = harness.start(be_rank, 3, joins=False), time.monotonic() + harness.SECONDS_ALLOWED
        while not (folder / "step-10.pt").exists() and time.monotonic() < deadline:
            time.sleep(0.01)
        set_port("nomaster")
        time.sleep(minutes * MINUTE)
        set_port("master", "switch0")
        codes = harness.exit_codes(ranks)
    output = capfd.readouterr().out
    print(output)
    endings = re.findall(r"ends at step .*", output)
    assert codes == [0] * 3 and len(endings) == 3 and len(set(endings)) == 1
    saved = [int(step) for step in re.findall(r"saves step (\d+)", output)]
    assert saved == sorted(set(saved)) and len(saved) == len(list(folder.glob("step-*"))) >= 5
    return [int(size) for size in re.findall(r"trains with (\d) ranks", output)]


def test_a_short_outage_only_pauses_training(tmp_path, capfd):
    assert train_through_a_cut(1 / 3, tmp_path, capfd) == [3] * 3


def test_one_side_trains_through_a_long_outage_and_the_other_comes_back(tmp_path, capfd):
    sizes = train_through_a_cut(3, tmp_path, capfd)
    assert set(sizes) == {2, 3} and sizes[-3:] == [3] * 3


@job(4, killed=1)
def test_shrink_group_renumbers_the_ranks(rank, size):
    if rank == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    assert gathered(rank, dist.shrink_group([1])) == [0, 2, 3]
    group = dist.new_group()
    if rank == 3:
        group.abort()
    with pytest.raises(dist.DistBackendError, match=r"rank 2 \(.*aborted"):
        dist.barrier(group)
    dist.barrier()


@job(3)
def test_shrink_group_of_a_subgroup(rank, size):
    group = dist.new_group()
    if rank < 2:
        assert gathered(rank, dist.shrink_group([2], group)) == [0, 1]
    assert gathered(rank) == [0, 1, 2]


@job(4, killed=0)
def test_recovery_reaches_ranks_that_wait_in_other_groups(rank, size):
    group = dist.new_group([1, 2, 3])
    if rank == 0:
        os.kill(os.getpid(), signal.SIGKILL)
    with pytest.raises(dist.DistBackendError):
        dist.barrier(group if rank > 1 else None)
    tutti_torch.recover()
    assert gathered(rank) == gathered(rank, dist.new_group()) == [1, 2, 3] and dist.get_rank() == rank - 1


@job(3, joins=False)
def test_admission_and_its_refusals(rank, size):
    os.environ["TUTTI_SECRET"] = "open sesame"
    if rank == 0:
        harness.store().set("place", example["free_addresses"](1)[0])
    place = harness.store().get("place").decode()
    if rank == 2:
        with pytest.raises(ValueError, match="default process group must be"):
            tutti_torch.recover()
        await_event("nobody came")
        tutti_torch.join(place, store=dist.PrefixStore("grown", harness.store()))
    else:
        join(rank, 2)
        with pytest.raises(dist.DistBackendError, match="host:port"):
            tutti_torch.admit("nowhere")
        assert tutti_torch.admit(place) == 0
        announce("nobody came")
        assert (
            tutti_torch.admit(place, wait=timedelta(minutes=1), store=dist.PrefixStore("grown", harness.store())) == 1
        )
    assert gathered(rank) == gathered(rank, dist.new_group(backend="gloo")) == [0, 1, 2]


if hasattr(dist.ProcessGroup, "reconfigure"):

    @job(3, joins=False)
    def test_reconfigure(rank, size):
        dist.init_process_group("tutti", store=harness.store(), rank=rank, world_size=size, enable_reconfigure=True)
        world = dist.group.WORLD
        for uuid, members in enumerate([[0, 1, 2], [2, 0], [1, 2, 0]]):
            harness.store().set(f"{uuid}/{rank}", world.get_reconfigure_handle())
            if rank in members:
                handles = [harness.store().get(f"{uuid}/{member}").decode() for member in members]
                dist.distributed_c10d._reconfigure(uuid, handles).wait()
                dist.all_gather_into_tensor(found := torch.empty(len(members)), torch.tensor([float(rank)]))
                assert found.tolist() == members
