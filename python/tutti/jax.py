"""JAX's collectives between processes, on the CPU: set MPITRAMPOLINE_LIB to what `python -m tutti.jax` prints.

XLA can make its collectives of MPI calls, which it takes from that library. Ours makes them on the communicator that
this module hands it, whose ranks are JAX's processes.
"""

from __future__ import annotations

import ctypes
import itertools
import os
import re
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import tutti

LIBRARY = Path(__file__).with_name("libtutti-xla.so")

_COLLECTIVE = re.compile(r" (all-(reduce|gather|to-all)|reduce-scatter|collective-permute)(-start)?\(")

_jobs: list[tutti.Communicator] = []  # kept until the program exits


def _allgather_through(store: Any, rank: int, size: int) -> Callable[[bytes], list[bytes]]:
    """Over the key-value store of JAX's coordinator, in which nothing stays for long."""
    rounds = itertools.count()
    milliseconds = min(int(tutti._native.setting("TUTTI_TIMEOUT") or 30 * 60_000), 2**31 - 1)

    def take(key: str) -> bytes:
        value = store.blocking_key_value_get_bytes(key, milliseconds)
        store.key_value_delete(key)
        return value

    def allgather(mine: bytes) -> list[bytes]:
        folder = f"tutti/{len(_jobs)}/{next(rounds)}"
        if rank == 0:
            everything = mine + b"".join(take(f"{folder}/from{peer}") for peer in range(1, size))
            for peer in range(1, size):
                store.key_value_set_bytes(f"{folder}/to{peer}", everything)
        else:
            store.key_value_set_bytes(f"{folder}/from{rank}", mine)
            everything = take(f"{folder}/to{rank}")
        return [everything[peer * len(mine) : (peer + 1) * len(mine)] for peer in range(size)]

    return allgather


def _local_devices() -> int:
    import jax

    forced = re.findall(r"--xla_force_host_platform_device_count=(\d+)", os.environ.get("XLA_FLAGS", ""))
    return jax.config.jax_num_cpu_devices if jax.config.jax_num_cpu_devices >= 0 else int((forced or [1])[-1])


def _refuse_partial_meshes(size: int) -> None:
    """XLA makes each communicator by splitting the whole job. A process that is left out would answer with the split of
    a later computation, and be counted in."""
    from jax._src import compiler

    usual = compiler.compile_or_get_cached

    def checked(backend: Any, computation: Any, devices: Any, *arguments: Any, **named: Any) -> Any:
        executable = usual(backend, computation, devices, *arguments, **named)
        if backend.platform == "cpu" and 1 < devices.size < size:
            if any(_COLLECTIVE.search(module.to_string()) for module in executable.hlo_modules()):
                raise ValueError(
                    f"tutti: a collective's mesh has {devices.size} of the job's {size} processes, and XLA's MPI path "
                    "needs them all; unset MPITRAMPOLINE_LIB"
                )
        return executable

    compiler.compile_or_get_cached = checked


def _make_client() -> Any:
    import jax
    from jax._src import distributed, xla_bridge

    state = distributed.global_state
    if state.client is not None and state.num_processes > 1:
        rank, size = state.process_id, state.num_processes
        comm = tutti.init(rank=rank, size=size, allgather=_allgather_through(state.client, rank, size))
        _jobs.append(comm)
        comm.allreduce(devices := (ctypes.c_int * 1)(_local_devices()), op="max")
        if devices[0] > 1:
            warnings.warn("tutti: JAX stays on Gloo, since a process has several CPU devices", stacklevel=1)
        else:
            ctypes.CDLL(os.environ["MPITRAMPOLINE_LIB"]).tutti_xla_attach(ctypes.c_void_p(comm.handle))
            _refuse_partial_meshes(size)
        jax.config.update("jax_cpu_collectives_implementation", "gloo" if devices[0] > 1 else "mpi")
    return xla_bridge.make_cpu_client()


def register() -> None:
    """JAX only logs what a plug-in raises, so all that can fail is left until it makes its client."""
    from jax.extend import backend

    backend.register_backend_factory("cpu", _make_client, priority=0, fail_quietly=False)


if __name__ == "__main__":
    print(LIBRARY)
