"""Groups that lose and gain ranks."""

import os
import re
import runpy
import signal
from datetime import timedelta
from pathlib import Path

import harness
import pytest
import torch
import torch.distributed as dist
import tutti_torch
from harness import announce, await_event, job, join

example = runpy.run_path(str(Path(__file__).parents[2] / "examples/elastic_training.py"))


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
        harness.store().set("door", example["free_addresses"](1)[0])
    door = harness.store().get("door").decode()
    if rank == 2:
        with pytest.raises(ValueError, match="default process group must be"):
            tutti_torch.recover()
        await_event("nobody came")
        tutti_torch.join(door, store=dist.PrefixStore("grown", harness.store()))
    else:
        join(rank, 2)
        with pytest.raises(dist.DistBackendError, match="host:port"):
            tutti_torch.admit("nowhere")
        assert tutti_torch.admit(door) == 0
        announce("nobody came")
        assert tutti_torch.admit(door, wait=timedelta(minutes=1), store=dist.PrefixStore("grown", harness.store())) == 1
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
