"""Finds the backend in a process group."""

from __future__ import annotations

import torch
import torch.distributed as dist

from . import _C

CPU = torch.device("cpu")


def backend_of(group: dist.ProcessGroup) -> _C.Backend | None:
    """Tutti's part of a group, if it has one."""
    backend = group._get_backend(CPU) if CPU in group._device_types else None
    backend = getattr(backend, "wrapped_pg", backend)  # under TORCH_DISTRIBUTED_DEBUG=DETAIL
    return backend if isinstance(backend, _C.Backend) else None
