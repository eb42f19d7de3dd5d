"""DistributedDataParallel on Tutti, beside Gloo."""

import os
import runpy
import signal
import threading
import time
from pathlib import Path

import pytest
import torch
import torch._dynamo  # optimizers import it, and so every rank would
import torch.distributed as dist
import tutti_torch
from faults import interrupted
from harness import announce, await_event, counter, job
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

train = runpy.run_path(str(Path(__file__).parents[2] / "examples/train_ddp.py"))["train"]


@job(2, 3)
def test_a_hundred_steps_match_gloo(rank: int, size: int) -> None:
    losses = train(100)
    assert counter("calls") >= 300, "each step has two buckets and a loss"
    assert losses[-1] < losses[0] / 10
    torch.testing.assert_close(losses, train(100, dist.new_group(backend="gloo")), rtol=1e-4, atol=0)


@job(2)
def test_sparse_and_unused_parameters_match_gloo(rank: int, size: int) -> None:
    def gradients(group: dist.ProcessGroup | None) -> list[torch.Tensor]:
        torch.manual_seed(rank)
        network = nn.Sequential(nn.Embedding(50, 8, sparse=True), nn.Linear(8, 2))
        network.register_parameter("unused", nn.Parameter(torch.ones(3)))
        model = DistributedDataParallel(network, process_group=group, find_unused_parameters=True)
        model(torch.randint(50, (20,))).square().sum().backward()
        return [network[0].weight.grad.to_dense(), network[1].weight.grad]

    torch.testing.assert_close(gradients(None), gradients(dist.new_group(backend="gloo")))


@job(2)
def test_fsdp2_with_a_divide_factor(rank, size):
    model = fully_shard(nn.Linear(4, 4), mesh=dist.init_device_mesh("cpu", (size,)))
    model.set_gradient_divide_factor(8.0)
    model(torch.ones(1, 4)).sum().backward()
    assert model.bias.grad.full_tensor().eq(0.25).all()


@job(2)
def test_buckets_in_own_memory_are_not_copied(rank: int, size: int) -> None:
    os.environ["DDP_DISABLE_COMM_MEM"] = "0"
    model = DistributedDataParallel(nn.Linear(1000, 1000, bias=False))
    before = counter("bytes_copied")
    model(torch.full((1000,), 2.0 * rank)).sum().backward()
    assert counter("bytes_copied") == before and model.module.weight.grad.eq(1).all()


@job(2)
def test_communication_overlaps_the_backward_pass(rank: int, size: int) -> None:
    """The pass stops between the layers until the last layer's gradients have been averaged."""
    first, last = nn.Linear(600, 600, bias=False), nn.Linear(600, 600, bias=False)
    model = DistributedDataParallel(nn.Sequential(first, last), bucket_cap_mb=1)
    averaged = threading.Event()

    def average(_: None, bucket: dist.GradBucket) -> torch.futures.Future[torch.Tensor]:
        future = dist.all_reduce(bucket.buffer(), dist.ReduceOp.AVG, async_op=True).get_future()
        future.add_done_callback(lambda _: averaged.set())
        return future.then(lambda done: done.value()[0])

    def pause(_: torch.Tensor) -> None:
        assert averaged.wait(30)

    model.register_comm_hook(None, average)
    model(torch.ones(600)).sum().backward()  # the first step has one bucket
    loss = model(torch.ones(600)).sum()
    dist.barrier()
    averaged.clear()
    first.weight.register_hook(pause)
    loss.backward()


@job(2, 3, killed=1)
def test_a_rank_killed_in_training_is_named(rank: int, size: int) -> None:
    if rank == 1:
        threading.Thread(target=die_after, args=(50,)).start()
    with pytest.raises(RuntimeError, match=r"rank 1 \(.*exited"):
        train(1_000_000)


def die_after(calls: int) -> None:
    while counter("calls") < calls:
        time.sleep(0.01)
    os.kill(os.getpid(), signal.SIGKILL)


@job(2)
def test_ctrl_c_ends_a_backward_pass(rank: int, size: int) -> None:
    model = DistributedDataParallel(nn.Linear(8, 8))
    if rank:
        return await_event("over")
    interrupted(model(torch.ones(8)).sum().backward)
    announce("over")


class Stamps(torch.utils.data.Dataset):
    """Each worker scribbles on a tensor that it has inherited."""

    def __init__(self):
        self.inherited = torch.ones(1 << 18)

    def __len__(self):
        return 4

    def __getitem__(self, index):
        return self.inherited.fill_(index) + 1


@job(2)
def test_the_heap_spares_copies_and_survives_a_data_loader(rank, size):
    earlier = torch.ones(1 << 18)
    tutti_torch.use_heap()
    del earlier
    stamps = Stamps()
    for index, batch in enumerate(torch.utils.data.DataLoader(stamps, num_workers=2, multiprocessing_context="fork")):
        assert batch.eq(index + 1).all()
        before = counter("bytes_copied")
        dist.all_reduce(stamps.inherited)
        assert counter("bytes_copied") == before and stamps.inherited.eq(2 ** (index + 1)).all()
