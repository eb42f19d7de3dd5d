"""jax_program.py FOLDER [die | submesh | groups]: one of four ranks, which saves the results of its collectives."""

import os
import sys

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental import multihost_utils
from jax.sharding import NamedSharding, PartitionSpec

rank = int(os.environ["RANK"])
jax.distributed.initialize(
    os.environ["COORDINATOR"],
    int(os.environ["WORLD_SIZE"]),
    rank,
    cluster_detection_method="deactivate",
    coordinator_bind_address=os.environ["COORDINATOR"],
)
mesh = jax.sharding.Mesh(np.array(jax.devices()).reshape(2, -1), ("x", "y"))
both = PartitionSpec(("x", "y"))


def psum_scatter(part, axes):
    """On a busy machine, XLA's reduce-scatter on Gloo has ended in wrong elements, so there it is a part of the sum."""
    if "MPITRAMPOLINE_LIB" in os.environ:
        return lax.psum_scatter(part, axes, tiled=True)
    return lax.psum(part, axes).reshape(lax.axis_size(axes), -1)[lax.axis_index(axes)]


def collectives(part):
    results = []
    for axes in "x", "y", ("x", "y"):
        results += [lax.psum(part, axes), lax.all_gather(part, axes, tiled=True)]
        results += [psum_scatter(part, axes), lax.all_to_all(part, axes, 0, 0, tiled=True)]
        results += [] if jnp.iscomplexobj(part) else [lax.pmax(part, axes), lax.pmin(part, axes)]
    return jnp.concatenate([*results, lax.ppermute(part, "x", [(0, 1)]), lax.ppermute(part, "y", [(0, 1), (1, 0)])])


def sum_on(devices, groups=None):
    line, spec = jax.sharding.Mesh(np.array(devices), "x"), PartitionSpec("x")
    ones = jax.make_array_from_callback((len(devices),), NamedSharding(line, spec), lambda _: np.ones(1, np.float32))
    total = jax.shard_map(
        lambda part: lax.psum(part, "x", axis_index_groups=groups),
        mesh=line,
        in_specs=spec,
        out_specs=spec,
        check_vma=False,
    )
    jax.jit(total)(ones).block_until_ready()


if "submesh" in sys.argv and rank < 2:
    sum_on(jax.devices()[:2])
if "groups" in sys.argv:
    for groups in [[0], [1], [2], [3]], [[0, 1], [2], [3]], None:
        sum_on(jax.devices(), groups)

run = jax.jit(jax.shard_map(collectives, mesh=mesh, in_specs=both, out_specs=both))
results = {"processes": multihost_utils.process_allgather(np.int32(rank))}
for dtype in jnp.float32, jnp.bfloat16, jnp.int8, jnp.uint32, jnp.complex64:
    whole = (np.arange(1 << 16) * 7 % 11).astype(dtype)
    parts = jax.make_array_from_callback(whole.shape, NamedSharding(mesh, both), whole.__getitem__)
    results[np.dtype(dtype).name] = np.asarray(run(parts).addressable_data(0)).astype(np.complex64)
if "die" in sys.argv:
    if rank == 1:
        os._exit(9)
    run(parts).block_until_ready()
jobs = sys.modules["tutti.jax"]._jobs if "tutti.jax" in sys.modules else []
np.savez(f"{sys.argv[1]}/{rank}.npz", sent=sum(job.counter("bytes_sent") for job in jobs), **results)
