"""Lets views with lazy flags, such as x.conj() and x.conj().imag, reach the backend as they are.

PyTorch does not mark the outputs of its collectives as written. So its dispatcher hands a backend a resolved copy of
such a view, and the result is lost with the copy. Groups of other backends are left to that.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist

from ._lookup import backend_of

_FLAGS = ("Conjugate", "Negative", "ZeroTensor")


def _kernel(op: Any, flag: str, group_index: int) -> Callable[..., Any]:
    usual = torch.library.get_kernel(op, flag)

    def kernel(keys: Any, *arguments: Any, **named: Any) -> Any:
        if backend_of(dist.ProcessGroup.unbox(arguments[group_index])):
            return op.redispatch(keys.remove(getattr(torch.DispatchKey, flag)), *arguments, **named)
        return usual.call_boxed(keys, *arguments, **named)

    return kernel


@functools.cache
def install() -> torch.library.Library:
    """The kernels last as long as the library, which the cache keeps."""
    library = torch.library.Library("c10d", "IMPL")
    for name in torch._C._dispatch_get_all_op_names():
        if not name.startswith("c10d::"):
            continue
        op = getattr(torch.ops.c10d, name.removeprefix("c10d::")).default
        parameters = [argument.name for argument in op._schema.arguments]
        for flag in _FLAGS if "process_group" in parameters else ():
            library.impl(op, _kernel(op, flag, parameters.index("process_group")), flag, with_keyset=True)
    return library
