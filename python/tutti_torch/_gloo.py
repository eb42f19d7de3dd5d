"""TUTTI_REPLACE_GLOO=1: groups that ask for Gloo get Tutti for their CPU tensors.

Such a group still answers to Gloo's name in Python, since frameworks and PyTorch itself choose their calls by it. In
C++ it must not, since there PyTorch casts a backend of that type to Gloo's class.
"""

from __future__ import annotations

import functools
import inspect
import os
import sys
import weakref
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d as c10d

from ._lookup import backend_of

_replaced: weakref.WeakSet[dist.ProcessGroup] = weakref.WeakSet()


def _in_place_of(config: Any) -> dict[str, str] | None:
    """The backend for each device, unless Gloo does not have the CPU. It keeps any GPU that there is."""
    backends = dict(config.get_device_backend_map())
    if backends.get("cpu") != "gloo":
        return None
    if backends.get("cuda") == "gloo" and not torch.cuda.device_count():
        del backends["cuda"]
    return backends | {"cpu": "tutti"}


@functools.cache
def _announce() -> None:
    print("tutti: TUTTI_REPLACE_GLOO is set, so Tutti carries the CPU tensors of Gloo's groups", file=sys.stderr)


def new_group(usual: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
    """In place of `usual`, through which PyTorch makes every group."""
    call = inspect.signature(usual).bind(*arguments, **named)
    asked = call.arguments["backend"]
    config = c10d.BackendConfig(asked)
    backends = _in_place_of(config)
    if not backends:
        return usual(*arguments, **named)
    _wrap_backend_name()
    if interfaces := os.environ.get("GLOO_SOCKET_IFNAME"):
        os.environ.setdefault("TUTTI_INTERFACE", interfaces.split(",")[0])
    call.arguments["backend"] = dist.Backend(",".join(f"{device}:{name}" for device, name in backends.items()))
    known = set(c10d._world.pg_map)
    group, store = usual(*call.args, **call.kwargs)
    if group in known or group not in c10d._world.pg_map:
        return group, store
    if group.name() == "gloo" and "gloo" not in backends.values():  # PyTorch 2.10's default for a mixed group
        group._set_default_backend(dist.ProcessGroup.BackendType.CUSTOM)
    c10d._world.pg_map[group] = asked, store
    c10d._world.pg_backend_config[group] = str(config)
    _replaced.add(group)
    if (dist.get_rank() if dist.is_initialized() else group.rank()) == 0:
        _announce()
    return group, store


@functools.cache
def _wrap_backend_name() -> None:
    usual_name = dist.ProcessGroup._get_backend_name

    def backend_name(group: dist.ProcessGroup) -> str:
        name = usual_name(group)
        return "gloo" if name in ("tutti", "custom") and group in _replaced else name

    dist.ProcessGroup._get_backend_name = backend_name


def set_timeout(usual: Callable[..., None], timeout: timedelta, group: dist.ProcessGroup | None = None) -> None:
    """In place of PyTorch 2.10's _set_pg_timeout, which knows backends by their class."""
    chosen = group or dist.group.WORLD
    if chosen is not None and chosen in _replaced and (backend := backend_of(chosen)):
        backend._set_default_timeout(timeout)  # the wrapper of TORCH_DISTRIBUTED_DEBUG=DETAIL would refuse it
    else:
        usual(timeout, group)
