"""Making groups, and what PyTorch's tools see of them."""

import json
import os
import pickle
import random
import resource
import signal
import subprocess
import sys
import threading
import time
from datetime import timedelta

import harness
import pytest
import torch
import torch.distributed as dist
from harness import announce, await_event, backend, job, join, same


def ranks_in(group=None):
    """The members' ranks in the default group, as a collective finds them."""
    found = torch.empty(group.size() if group else dist.get_world_size(), dtype=torch.int64)
    (group or dist.group.WORLD)._allgather_base(found, torch.tensor([dist.get_rank()])).wait()
    return found.tolist()


def test_a_program_need_not_import_the_package():
    program = """
import sys, torch.distributed as dist
for name in "cpu:gloo", "tutti":
    assert "tutti_torch" not in sys.modules
    dist.init_process_group(name, store=dist.HashStore(), rank=0, world_size=1)
    dist.barrier()
    print(dist.group.WORLD.name())
    dist.destroy_process_group()
"""
    output = subprocess.run([sys.executable, "-c", program], stdout=subprocess.PIPE, check=True, timeout=90).stdout
    assert output.split()[-2:] == [b"gloo", b"tutti"]


@job(4)
def test_a_hundred_groups_share_one_context(rank, size):
    resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
    for group in [dist.new_group() for _ in range(100)]:
        dist.all_reduce(tensor := torch.ones(1 << 16), group=group)
        assert tensor[-1] == size


@job(3)
def test_split_group(rank, size):
    members = [0, 2] if rank != 1 else [1]
    assert ranks_in(dist.group.WORLD.split_group(members, group_name=f"split {members}")) == members


@job(3)
def test_groups_that_only_their_members_make(rank, size):
    if rank:
        assert ranks_in(dist.new_group([1, 2], use_local_synchronization=True)) == [1, 2]


@job(2, joins=False)
def test_beside_other_backends(rank, size):
    dist.init_process_group("gloo", store=harness.store(), rank=rank, world_size=size)
    for name in "tutti", "cpu:tutti":
        group = dist.new_group(backend=name)
        assert ranks_in(group) == [0, 1] and backend(group).counter("calls") == 1


@job(2, joins=False)
def test_in_debug_mode(rank, size):
    dist.set_debug_level(dist.DebugLevel.DETAIL)
    join(rank, size)
    assert ranks_in() == ranks_in(dist.new_group()) == [0, 1]


class LeastStore(dist.Store):
    """Written in Python, with no more than Gloo needs."""

    def __init__(self):
        super().__init__()
        self.inner = harness.store()

    def set(self, key, value):
        self.inner.set(key, value)

    def get(self, key):
        return self.inner.get(key)

    def wait(self, keys, timeout=timedelta(seconds=30)):
        self.inner.wait(keys, timeout)


@job(3, joins=False)
def test_a_store_written_in_python(rank, size):
    dist.init_process_group("tutti", store=(store := LeastStore()), rank=rank, world_size=size)  # noqa: F841
    assert ranks_in() == ranks_in(dist.new_group()) == [0, 1, 2]
    dist.destroy_process_group()


@pytest.mark.parametrize("seed", range(6))
def test_a_death_at_start_up_does_not_spoil_the_restart(seed, tmp_path):
    """As torchrun does, this kills every worker and keeps the store. The first death follows a store's n-th write."""
    chance = random.Random(seed)
    victim, writes = chance.randrange(3), 1 + seed % 4

    class Fatal(LeastStore):
        def set(self, key, value):
            nonlocal writes
            super().set(key, value)
            if (writes := writes - 1) == 0:
                os.kill(os.getpid(), signal.SIGKILL)

        def check(self, keys):
            return self.inner.check(keys)

    def doomed(rank, size):
        store = Fatal() if rank == victim else harness.store()
        dist.init_process_group("tutti", store=store, rank=rank, world_size=size)
        threading.Event().wait()

    def restarted(rank, size):
        time.sleep(0.05 * ((rank + seed) % size))
        join(rank, size)
        assert ranks_in(dist.new_group()) == [0, 1, 2]

    harness.folder = tmp_path
    pids = harness.start(doomed, 3, joins=False)
    assert harness.exit_codes([pids.pop(victim)]) == [-signal.SIGKILL]
    for pid in pids:
        os.kill(pid, signal.SIGKILL)
    harness.exit_codes(pids)
    assert harness.exit_codes(harness.start(restarted, 3, joins=False)) == [0, 0, 0]


@job(2, timeout=20)
def test_what_a_group_says_of_itself(rank, size):
    assert backend().options._timeout == timedelta(seconds=20)
    assert backend(dist.new_group(timeout=timedelta(seconds=7))).options._timeout == timedelta(seconds=7)
    dist.barrier()
    assert dist.group.WORLD._get_sequence_number_for_group() == 1
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2))
    assert model._get_ddp_logging_data()["backend_name"] == "tutti"


@job(2)
def test_synchronous_options_give_a_work(rank, size):
    options = dist.AllreduceOptions()
    options.asyncOp = False
    work = dist.group.WORLD.allreduce([torch.ones(1)], options)
    assert work.wait()
    same(work.get_future().value()[0], torch.tensor([2.0]))


@job(2)
def test_the_profiler_shows_a_whole_call(rank, size):
    with torch.profiler.profile(record_shapes=True) as profile:
        if rank:
            await_event("started")
            time.sleep(0.2)
        work = dist.all_reduce(torch.ones(4), async_op=True)
        announce("started")
        work.wait()
        dist.broadcast(torch.ones(5), 0)
    events = {event.name: event for event in profile.events()}
    assert events["tutti:all_reduce"].input_shapes == [[4]] and events["tutti:broadcast"].input_shapes == [[5]]
    assert rank or events["tutti:all_reduce"].time_range.elapsed_us() > 200_000


@job(2, joins=False)
def test_the_flight_recorder_lists_collectives(rank, size):
    os.environ["TORCH_FR_BUFFER_SIZE"] = "2"
    join(rank, size)
    dist.barrier()
    dist.all_reduce(torch.ones(3))
    if rank:
        await_event("dumped")
    work = dist.all_gather_into_tensor(torch.ones(4), torch.ones(2), async_op=True)
    if rank == 0:
        c10d = torch._C._distributed_c10d
        for dump in pickle.loads(c10d._dump_fr_trace()), json.loads(c10d._dump_fr_trace_json()):
            seen = [(entry["profiling_name"], entry["input_sizes"], entry["retired"]) for entry in dump["entries"]]
            assert seen == [("tutti:all_reduce", [[3]], True), ("tutti:_all_gather_base", [[2]], False)]
        announce("dumped")
    work.wait()
