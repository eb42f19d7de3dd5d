"""Tutti as a backend of torch.distributed: call init_process_group("tutti")."""

from __future__ import annotations

import atexit
from collections.abc import Sequence

import _tutti_torch_entry
import torch
import tutti

from . import _C
from ._elastic import admit, join, recover

__all__ = ["admit", "empty", "join", "recover", "use_heap"]
__version__: str = tutti.__version__


def empty(*size: int | Sequence[int], dtype: torch.dtype | None = None) -> torch.Tensor:
    """Like torch.empty, in memory that cards pin and the host's other ranks map, so that calls need not copy it.

    The memory serves every process group, needs none, and is freed with the last tensor that uses it.
    """
    shape = torch.empty(*size, dtype=dtype, device="meta")
    storage = _C.allocate(shape.nbytes).untyped_storage()
    return torch.empty(0, dtype=shape.dtype, device="cpu").set_(storage, 0, shape.size())


def use_heap(enabled: bool = True) -> None:
    """Puts the large CPU tensors that are made from now on in Tutti's heap, so that calls need not copy them."""
    _C.use_heap(enabled)


_tutti_torch_entry.register()
# A rank that exits without leaving counts as dead, which would fail the calls that others have yet to finish.
atexit.register(_C.leave_all)
