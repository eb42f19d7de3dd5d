"""The entry point through which PyTorch finds the backend.

Every `import torch` runs this, so it must neither fail nor change anything for other backends. The package itself is
loaded only when a group asks for Tutti.
"""

from __future__ import annotations

import sys
from typing import Any

import torch.distributed as dist
from torch.version import cuda


class _Plugins(dict[str, Any]):
    """PyTorch 2.10 gives a group such as "cpu:gloo" no default backend once keys() shows any plug-in at all."""

    def keys(self) -> Any:
        return [name for name in self if name != "TUTTI"]


def _create(group: Any, options: Any) -> Any:
    from tutti_torch import _groups

    # Only the caller knows whether the group has other backends beside this one.
    return _groups.create(group, options, sys._getframe(1).f_locals.get("backend_config"))


def register() -> None:
    if not dist.is_available() or "TUTTI" in dist.Backend._plugins:
        return
    if not hasattr(dist.Backend, "_ensure_backend_registered"):
        dist.Backend._plugins = _Plugins(dist.Backend._plugins)
    dist.Backend.register_backend("tutti", _create, extended_api=True, devices=["cpu", "cuda"] if cuda else ["cpu"])
