"""Makes the backend of each new process group."""

from __future__ import annotations

import os
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
import tutti

from . import _C, _recorder, _views
from ._lookup import backend_of


def _communicator(group: Any, options: Any, timeout: timedelta) -> _C.Comm | None:
    if isinstance(options, _C.Comm):
        return options
    if getattr(group, "enable_reconfigure", False):
        return None
    world = backend_of(dist.group.WORLD) if group.global_ranks_in_group and dist.is_initialized() else None
    if parent := world and world.comm():
        return parent.subset(group.global_ranks_in_group, 0)
    return _C.meet(group.store, group.group_rank, group.group_size, timeout)


def create(group: Any, options: Any, config: Any) -> _C.Backend | dist.ProcessGroup:
    """`group` is PyTorch's description of it, `options` are pg_options, and `config` has its backends by device."""
    tutti._at_worker_exit(_C.leave_all, os.getpid())
    _views.install()
    _recorder.install()
    # PyTorch holds this timeout in single precision.
    timeout = timedelta(milliseconds=round(group.timeout / timedelta(milliseconds=1)))
    rank, size = group.group_rank, group.group_size
    comm = _communicator(group, options, timeout)
    backend = _C.make_backend(comm, rank, size, group.store, timeout, group.global_ranks_in_group)

    devices = config.get_device_backend_map() if config else {}
    if set(devices.values()) != {"tutti"} or dist.get_debug_level() == dist.DebugLevel.DETAIL:
        return backend
    whole = _C.named_group(group.store, rank, size)
    whole._set_default_backend(dist.ProcessGroup.BackendType.CUSTOM)
    for device in devices:
        whole._register_backend(torch.device(device), dist.ProcessGroup.BackendType.CUSTOM, backend)
    return whole
