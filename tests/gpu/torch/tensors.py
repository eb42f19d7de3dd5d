"""CUDA tensors in the backend: PyTorch's own, or else those of cuda_device.cc. Rank 2 stays on the CPU."""

import os
import time
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from harness import job, same, store

REAL = torch.version.cuda is not None
if not REAL:
    torch.ops.load_library(os.environ["CUDA_DEVICE_LIBRARY"])


def join(rank, size):
    backend = "tutti" if REAL else "cpu:tutti,cuda:tutti"
    dist.init_process_group(backend, store=store(), rank=rank, world_size=size, timeout=timedelta(seconds=60))


def placed(tensor):
    if dist.get_rank() == 2:
        return tensor.clone()
    return tensor.cuda() if REAL else torch.ops.stand_in.upload(tensor)


def fetched(tensor):
    return torch.empty(tensor.shape, dtype=tensor.dtype).copy_(tensor)


def values(rank, *shape):
    return torch.arange(torch.Size(shape).numel(), dtype=torch.float32).reshape(shape) % 1021 + rank


def hold():
    """Makes the current stream one that is busy for a while."""
    if not REAL:
        return torch.ops.stand_in.hold()
    torch.cuda.set_stream(torch.cuda.Stream())
    torch.cuda._sleep(2 * 10**9)


def let_go():
    """Also returns to the default stream."""
    torch.cuda.set_stream(torch.cuda.default_stream()) if REAL else torch.ops.stand_in.let_go()


def every_call(place, rank, size, count, async_op):
    def mine(parts=1):
        return place(values(rank, parts * count))

    def several():
        return [place(values(rank + 10 * part, count)) for part in range(size)]

    def run(call, outputs, *arguments, **options):
        work = call(outputs, *arguments, async_op=async_op, **options)
        if async_op:
            work.wait()
        return [fetched(tensor) for tensor in (outputs if isinstance(outputs, list) else [outputs])]

    shared = mine(size)
    return [
        *run(dist.all_reduce, mine()),
        *run(dist.broadcast, mine(), 1),
        *run(dist.reduce, mine(), 0, op=dist.ReduceOp.MAX),
        *run(dist.all_gather, several(), mine()),
        *run(dist.all_gather_into_tensor, mine(size), mine()),
        *run(dist.reduce_scatter, mine(), several()),
        *run(dist.reduce_scatter_tensor, mine(), mine(size)),
        *run(dist.scatter, mine(), several() if rank == 0 else None, 0),
        *run(dist.all_to_all, several(), several()),
        *run(dist.all_to_all_single, shared, shared),
    ]


@job(3, joins=False)
def test_results_are_those_of_cpu_tensors(rank, size):
    join(rank, size)
    for count in (5, 100_000):
        wanted = every_call(torch.clone, rank, size, count, False)
        for async_op in (False, True):
            for got, one in zip(every_call(placed, rank, size, count, async_op), wanted, strict=True):
                same(got, one)


@job(2, joins=False)
def test_messages_and_tensors_with_strides(rank, size):
    join(rank, size)
    tensor = placed(values(rank, 3, 4)).t()
    dist.all_reduce(tensor)
    same(fetched(tensor), (values(0, 3, 4) + values(1, 3, 4)).t())
    tensor = placed(values(rank, 3, 4)).t()
    dist.send(tensor, 1) if rank == 0 else dist.recv(tensor, 0)
    same(fetched(tensor), values(0, 3, 4).t())


@job(2, joins=False)
def test_a_call_waits_for_the_current_stream_and_serves_any_other(rank, size):
    join(rank, size)
    made, flat, strided = placed(values(rank, 3, 4)), placed(torch.zeros(3, 4)), placed(torch.zeros(4, 3)).t()
    hold()
    flat.copy_(made), strided.copy_(made)
    works = [dist.all_reduce(tensor, async_op=True) for tensor in (flat, strided)]
    time.sleep(0.2)
    assert not any(work.is_completed() for work in works)
    let_go()
    for work, tensor in zip(works, (flat, strided), strict=True):
        work.wait()
        same(fetched(tensor), values(0, 3, 4) + values(1, 3, 4))


@job(2, joins=False)
def test_a_future_has_the_device_and_a_call_holds_its_tensors(rank, size):
    join(rank, size)
    output = placed(torch.zeros(2 * 300_000))
    work = dist.all_gather_into_tensor(output, placed(values(rank, 300_000)), async_op=True)
    seen = work.get_future().then(lambda future: fetched(future.value()[0])).wait()
    same(seen, torch.cat([values(0, 300_000), values(1, 300_000)]))


@pytest.mark.skipif(not REAL, reason="it needs PyTorch's CUDA kernels")
@job(2, joins=False)
def test_training_agrees_with_gloo(rank, size):
    join(rank, size)
    gradients = []
    for group in (dist.group.WORLD, dist.new_group(backend="gloo")):
        torch.manual_seed(1)
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(512, 512).cuda(), process_group=group)
        model(placed(values(rank, 8, 512))).square().mean().backward()
        gradients.append(model.module.weight.grad)
    same(*gradients)
