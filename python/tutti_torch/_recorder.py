"""Tutti's collectives in PyTorch's flight recorder.

PyTorch does not export the recorder to backends from outside its tree. So the entries are kept here, in its format,
and its two functions that dump it are wrapped to add them.
"""

from __future__ import annotations

import collections
import functools
import itertools
import json
import os
import pickle
import sys
import threading
import time
import traceback
from typing import Any

import torch
from torch._C import _distributed_c10d as c10d

from . import _C

_FIRST_GROUP_ID = 1 << 20  # clear of Gloo's

_entries: collections.deque[tuple[dict[str, Any], _C.Settled]] = collections.deque()
_groups: dict[tuple[str, str], tuple[int, list[int]]] = {}
_record_ids = itertools.count()


def _describe(role: str, tensors: list[torch.Tensor]) -> dict[str, Any]:
    types = [tensor.type().rpartition(".")[2].removesuffix("Tensor") for tensor in tensors]
    return {f"{role}_sizes": [list(tensor.shape) for tensor in tensors], f"{role}_dtypes": types}


def record(
    group: tuple[str, str],
    ranks: list[int],
    size: int,
    title: str,
    sequence: int,
    inputs: list[torch.Tensor],
    outputs: list[torch.Tensor],
    timeout_ms: int,
    settled: _C.Settled,
) -> None:
    """The extension calls this just before each collective starts."""
    group_id, _ = _groups.setdefault(group, (_FIRST_GROUP_ID + len(_groups), ranks or list(range(size))))
    caller = sys._getframe().f_back
    stack = traceback.walk_stack(caller) if caller else ()
    entry = {
        "record_id": next(_record_ids),
        "pg_id": group_id,
        "process_group": group,
        "thread_name": threading.current_thread().name,
        "thread_id": str(threading.get_ident()),
        "collective_seq_id": sequence,
        "p2p_seq_id": 0,
        "op_id": sequence,
        "profiling_name": title,
        "time_created_ns": time.time_ns(),
        "time_discovered_started_ns": None,
        "time_discovered_completed_ns": None,
        "timeout_ms": timeout_ms,
        "is_p2p": False,
        "frames": [{"name": at.f_code.co_name, "filename": at.f_code.co_filename, "line": line} for at, line in stack],
    }
    _entries.append((entry | _describe("input", inputs) | _describe("output", outputs), settled))


def _extended(dump: dict[str, Any], collectives: bool | None, stacks: bool | None, only_active: bool | None) -> Any:
    for (name, description), (_, ranks) in _groups.copy().items():
        dump["pg_config"][name] = {"name": name, "desc": description, "ranks": str(ranks)}
    ours = []
    for entry, settled in _entries.copy():
        retired, sequence = bool(settled), entry["collective_seq_id"]
        status = dump["pg_status"].setdefault(str(entry["pg_id"]), {"last_completed_collective": -1})
        status.update(last_enqueued_collective=sequence, last_started_collective=sequence)
        if retired:
            status["last_completed_collective"] = sequence
        if not (retired and only_active):
            shown = {key: value for key, value in entry.items() if key != "frames" or stacks is not False}
            ours.append(shown | {"retired": retired, "state": "completed" if retired else "started"})
    if ours and collectives is not False:
        dump["entries"] = sorted([*dump.get("entries", ()), *ours], key=lambda entry: entry["time_created_ns"])
    return dump


def _wrap_dumps() -> None:
    as_pickle, as_json = c10d._dump_fr_trace, c10d._dump_fr_trace_json

    def dump_pickle(
        includeCollectives: bool | None = None, includeStackTraces: bool | None = None, onlyActive: bool | None = None
    ) -> bytes:
        dump = pickle.loads(as_pickle(includeCollectives, includeStackTraces, onlyActive))
        return pickle.dumps(_extended(dump, includeCollectives, includeStackTraces, onlyActive))

    def dump_json(includeCollectives: bool | None = None, onlyActive: bool | None = None) -> bytes:
        dump = json.loads(as_json(includeCollectives, onlyActive))
        return json.dumps(_extended(dump, includeCollectives, False, onlyActive)).encode()

    c10d._dump_fr_trace, c10d._dump_fr_trace_json = dump_pickle, dump_json


@functools.cache
def install() -> None:
    global _entries
    size = os.environ.get("TORCH_FR_BUFFER_SIZE", os.environ.get("TORCH_NCCL_TRACE_BUFFER_SIZE", "0"))
    if size.strip().isdigit() and int(size):
        _entries = collections.deque(maxlen=int(size))
        _wrap_dumps()
        _C.start_recording()
