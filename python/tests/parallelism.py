"""PyTorch's other ways of training in parallel, beside Gloo. These import much, so only the long suite runs them."""

import harness
import pytest
import torch
import torch.distributed as dist
from harness import job
from torch import nn

pytestmark = pytest.mark.long


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 8))


def losses(model, optimizer=None, seed=None):
    optimizer = optimizer or torch.optim.Adam(model.parameters(), 0.01)
    inputs = torch.randn(4, 8, generator=torch.Generator().manual_seed(dist.get_rank() if seed is None else seed))
    found = []
    for _ in range(5):
        optimizer.zero_grad()
        (loss := model(inputs).square().mean()).backward()
        optimizer.step()
        found.append(loss.item())
    return found


def mesh_of(group):
    return dist.DeviceMesh.from_group(group, "cpu")


def matches_gloo(body):
    """Makes a test of a function from a group to its results."""

    @job(2)
    def test(rank, size):
        ours = body(dist.group.WORLD)
        assert harness.counter("calls") > 0
        torch.testing.assert_close(ours, body(dist.new_group(backend="gloo")))

    return test


@matches_gloo
def test_fsdp2(group):
    from torch.distributed.fsdp import fully_shard

    model = network()
    for module in model[0], model:
        fully_shard(module, mesh=mesh_of(group))
    return losses(model)


@matches_gloo
def test_tensor_parallelism(group):
    from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

    plan = {"0": ColwiseParallel(), "2": RowwiseParallel()}
    return losses(parallelize_module(network(), mesh_of(group), plan), seed=0)


@matches_gloo
def test_pipeline_parallelism(group):
    from torch.distributed.pipelining import PipelineStage, Schedule1F1B

    dist.barrier(group)
    part = network()[2:] if group.rank() else network()[:2]
    stage = PipelineStage(part, group.rank(), 2, torch.device("cpu"), group=group)
    schedule, batch = Schedule1F1B(stage, 4, nn.functional.mse_loss), torch.randn(8, 8)
    schedule.step(target=batch) if group.rank() else schedule.step(batch)
    return [parameter.grad for parameter in part.parameters()]


@matches_gloo
def test_zero(group):
    from torch.distributed.optim import ZeroRedundancyOptimizer

    model = nn.parallel.DistributedDataParallel(network(), process_group=group)
    optimizer = ZeroRedundancyOptimizer(model.parameters(), torch.optim.Adam, group, lr=0.01)
    found = losses(model, optimizer)
    optimizer.consolidate_state_dict()
    return found, {} if group.rank() else optimizer.state_dict()["state"]


@matches_gloo
def test_checkpoints(group):
    from torch.distributed import checkpoint
    from torch.distributed.tensor import Shard, distribute_tensor

    saved = distribute_tensor(torch.arange(24.0).view(4, 6), mesh_of(group), [Shard(0)])
    loaded = distribute_tensor(torch.zeros(4, 6), mesh_of(group), [Shard(1)])
    place = harness.folder / group.name()
    checkpoint.async_save({"weight": saved}, checkpoint_id=place, process_group=group).result()
    checkpoint.load({"weight": loaded}, checkpoint_id=place, process_group=group)
    return loaded.full_tensor()


@matches_gloo
def test_compiled_collectives(group):
    from torch.distributed import _functional_collectives as functional

    @torch.compile(backend="aot_eager", fullgraph=True)
    def step(tensor):
        dist.all_reduce(total := tensor * 2, group=group)
        return functional.all_gather_tensor(total + tensor, 0, group) + 1

    return step(torch.arange(4.0) + group.rank())
