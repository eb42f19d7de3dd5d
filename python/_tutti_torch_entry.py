"""The entry point through which PyTorch finds the backend.

Every `import torch` runs this, so it must neither fail nor change anything for other backends. The package itself is
loaded only when a group asks for Tutti, by name or through TUTTI_REPLACE_GLOO. Importing this must not
import PyTorch, which would look for register() before it exists.
"""

from __future__ import annotations

import functools
import os
import sys
from typing import Any


class _Plugins(dict[str, Any]):
    """PyTorch 2.10 gives a group such as "cpu:gloo" no default backend once keys() shows any plug-in at all."""

    def keys(self) -> Any:
        return [name for name in self if name != "TUTTI"]


def _create(group: Any, options: Any) -> Any:
    from tutti_torch import _groups

    # Only the caller knows whether the group has other backends beside this one.
    return _groups.create(group, options, sys._getframe(1).f_locals.get("backend_config"))


def _divert(module: Any, name: str, replacement: str) -> None:
    """Sends the calls of a function of PyTorch's to one of tutti_torch._gloo, if the switch is on."""
    usual: Any = getattr(module, name, None)
    if not usual:
        return

    @functools.wraps(usual)
    def diverted(*arguments: Any, **named: Any) -> Any:
        from tutti import _native

        if _native.setting("TUTTI_REPLACE_GLOO") != "1":
            return usual(*arguments, **named)
        from tutti_torch import _gloo

        return getattr(_gloo, replacement)(usual, *arguments, **named)

    setattr(module, name, diverted)


def register() -> None:
    import torch.distributed as dist
    from torch.version import cuda

    if not dist.is_available() or "TUTTI" in dist.Backend._plugins:
        return
    if not hasattr(dist.Backend, "_ensure_backend_registered"):
        dist.Backend._plugins = _Plugins(dist.Backend._plugins)
    dist.Backend.register_backend("tutti", _create, extended_api=True, devices=["cpu", "cuda"] if cuda else ["cpu"])
    if os.environ.get("TUTTI_REPLACE_GLOO"):
        _divert(dist.distributed_c10d, "_new_process_group_helper", "new_group")
        if not hasattr(dist, "set_timeout"):
            _divert(dist.distributed_c10d, "_set_pg_timeout", "set_timeout")
