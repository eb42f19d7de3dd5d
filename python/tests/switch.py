"""TUTTI_REPLACE_GLOO, and the backend beside the tutti package."""

import os
import subprocess
import sys
import warnings
from datetime import timedelta
from pathlib import Path

import _tutti_torch_entry
import harness
import pytest
import torch
import torch.distributed as dist
import tutti
from harness import job, same
from torch.distributed import distributed_c10d
from tutti_torch._lookup import backend_of


def switch_on(rank, size, name):
    """As if it had been on when PyTorch was imported."""
    os.environ["TUTTI_REPLACE_GLOO"] = "yes"
    del dist.Backend._plugins["TUTTI"]
    _tutti_torch_entry.register()
    dist.init_process_group(name, store=harness.store(), rank=rank, world_size=size)


def works(group):
    assert backend_of(group)
    dist.all_reduce(tensor := torch.ones(2), group=group)
    same(tensor, torch.full((2,), float(group.size())))
    dist.barrier(group)
    torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2), process_group=group)(tensor).sum().backward()


def run(program, **environment):
    command = [sys.executable, "-c", "import os, sys, torch, torch.distributed as dist\n" + program]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=90)


def test_an_unmodified_program_is_switched_and_says_so_once():
    program = """
for value in "0", "1", "1", "maybe":
    os.environ["TUTTI_REPLACE_GLOO"] = value
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    print(type(dist.new_group()._get_backend(torch.device("cpu"))).__module__[:5], os.environ.get("TUTTI_INTERFACE"))
    dist.destroy_process_group()
"""
    result = run(program, TUTTI_REPLACE_GLOO="1", GLOO_SOCKET_IFNAME="lo")
    assert [line for line in result.stdout.splitlines() if "[Gloo]" not in line] == [
        "torch None",
        "tutti lo",
        "tutti lo",
    ]
    assert result.stderr.count("Tutti carries") == 1 and 'TUTTI_REPLACE_GLOO is "maybe"' in result.stderr


def test_another_pytorch_is_told_what_to_install():
    result = run("torch.__version__ = '2.99.0'; import tutti_torch")
    assert f"install the wheel of tutti-torch-2.99=={tutti.__version__}" in result.stderr


@job(3, joins=False)
def test_every_request_for_gloo_is_switched(rank, size):
    switch_on(rank, size, None)
    works(dist.group.WORLD)
    for name in None, "gloo", "GLOO", "cpu:gloo", "cpu:gloo,cuda:gloo":
        group = dist.new_group([0, 2], backend=name, timeout=timedelta(days=10000))
        if rank != 1:
            works(group)
            assert dist.get_backend(group) == (name.lower() if name else dist.get_backend())


@job(2, joins=False)
def test_what_only_gloo_may_do_still_works(rank, size):
    switch_on(rank, size, "gloo")
    assert dist.get_backend() == dist.group.WORLD._get_backend_name() == "gloo"
    assert dist.get_backend_config() == "cpu:gloo,cuda:gloo"
    dist.monitored_barrier()
    late = dist.new_group()
    if rank == 0:
        with pytest.raises(RuntimeError, match="Rank 1 failed to pass"):
            dist.monitored_barrier(late, timedelta(milliseconds=50))
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            distributed_c10d._set_pg_timeout(timedelta(milliseconds=50), late)
        with pytest.raises(dist.DistBackendError, match="timeout"):
            dist.barrier(late)
    dist.barrier()


@job(2, joins=False)
def test_gloo_keeps_a_gpu(rank, size):
    torch.cuda.device_count = lambda: 1
    switch_on(rank, size, "gloo")
    assert isinstance(dist.group.WORLD._get_backend(torch.device("cuda")), dist.ProcessGroupGloo)
    works(dist.group.WORLD)
    dist.monitored_barrier()


@job(2, joins=False)
def test_the_switch_under_detailed_debugging(rank, size):
    dist.set_debug_level(dist.DebugLevel.DETAIL)
    switch_on(rank, size, "gloo")
    works(dist.group.WORLD)


@job(2)
def test_the_package_takes_tensors_and_shares_the_library(rank, size):
    def allgather(mine):
        dist.all_gather_object(parts := [None] * size, mine)
        return parts

    with tutti.init(rank=rank, size=size, allgather=allgather) as comm:
        for dtype in torch.bfloat16, torch.int64, torch.complex64:
            comm.allreduce((tensor := torch.ones(3, 2, dtype=dtype))[1:])
            same(tensor, torch.tensor([[1, 1], [2, 2], [2, 2]], dtype=dtype))
    paths = {line.split()[-1] for line in Path("/proc/self/maps").read_text().splitlines() if "libtutti" in line}
    assert paths == {str(Path(tutti.__file__).with_name("libtutti.so.0"))}
