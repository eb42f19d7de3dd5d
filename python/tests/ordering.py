"""What has finished when, and the order of collectives that callbacks start."""

import random
import time
from datetime import timedelta

import torch
import torch._dynamo  # optimizers import it, and so every rank would
import torch.distributed as dist
from harness import announce, await_event, job, same
from torch import Tensor, nn
from torch.distributed.algorithms.ddp_comm_hooks import powerSGD_hook


@job(2, 3)
def test_a_barrier_comes_after_earlier_collectives(rank, size):
    for async_op in [False, True] * 3:
        tensors = [torch.ones(1 << 20), torch.ones(1 << 10, 1 << 9).t(), torch.eye(50).to_sparse()]
        works = [dist.all_reduce(tensor, async_op=True) for tensor in tensors]
        if barrier := dist.barrier(async_op=async_op):
            barrier.wait()
        assert tensors[0][-1] == tensors[1][-1, -1] == tensors[2][-1, -1] == size
        assert all(work.is_completed() for work in works)


@job(2)
def test_powersgd_with_several_buckets(rank, size):
    network = nn.Sequential(*(nn.Linear(128, 128) for _ in range(8)))
    model = nn.parallel.DistributedDataParallel(network, bucket_cap_mb=1 / 16)
    model.register_comm_hook(powerSGD_hook.PowerSGDState(None, start_powerSGD_iter=2), powerSGD_hook.powerSGD_hook)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    torch.manual_seed(rank)
    for _ in range(40):
        optimizer.zero_grad()
        model(torch.randn(8, 128)).square().mean().backward()
        optimizer.step()
    mine = nn.utils.parameters_to_vector(model.parameters()).detach()
    dist.broadcast(first := mine.clone(), 0)
    same(mine, first)


@job(3)
def test_callbacks_start_collectives_in_one_order(rank, size):
    """All the calls look alike, so only their sums show which were paired."""
    pauses = random.Random(rank)

    def summed(tensor: Tensor) -> torch.futures.Future:
        time.sleep(pauses.choice([0, 0, 0.002]))
        future = dist.all_reduce(tensor, async_op=True).get_future()
        time.sleep(pauses.choice([0, 0, 0.002]))
        return future

    def again(future: torch.futures.Future) -> list[Tensor]:
        return summed(future.value()[0]).wait()

    futures = [summed(torch.tensor([index])).then(again).then(again) for index in range(60)]
    assert [future.wait()[0].item() for future in futures] == [index * size**3 for index in range(60)]


@job(2)
def test_a_sparse_sum_does_not_block(rank, size):
    if rank:
        await_event("returned")
    work = dist.all_reduce(tensor := torch.eye(3).to_sparse(), async_op=True)
    announce("returned")
    dist.all_reduce(dense := torch.ones(3), group=dist.new_group())
    assert work.wait(timedelta(seconds=30))
    same(tensor.to_dense(), torch.diag(dense))


@job(2)
def test_destroying_a_group_finishes_its_collectives(rank, size):
    group = dist.new_group()
    time.sleep(0.3 * rank)
    dist.all_reduce(tensor := torch.ones(1 << 20), group=group, async_op=True)
    dist.destroy_process_group(group)
    same(tensor, torch.full_like(tensor, 2))


@job(2)
def test_destroying_a_group_ends_its_unmatched_receives(rank, size):
    if rank:
        return await_event("destroyed")
    work = dist.irecv(torch.ones(1), 1)
    dist.destroy_process_group()
    assert work.is_completed()
    announce("destroyed")
