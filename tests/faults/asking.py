"""Runs tutti-status, from the build folder."""

from __future__ import annotations

import json
import os
import subprocess
import time
from collections.abc import Callable
from typing import Any

TOOL = os.path.abspath("tutti-status")
PATIENCE = 40
Report = dict[str, Any]


def run_status(*words: object) -> subprocess.CompletedProcess[str]:
    return subprocess.run([TOOL, *map(str, words)], capture_output=True, text=True, timeout=PATIENCE, check=False)


def status_when(pid: int, holds: Callable[[Report], object]) -> Report:
    """Asks until the job has started, and has come to that."""
    end = time.monotonic() + PATIENCE
    while True:
        done = run_status("--json", pid)
        if done.returncode == 0 and holds(report := json.loads(done.stdout)):
            return dict(report)
        assert time.monotonic() < end, done.stdout[:3000] + done.stderr
        time.sleep(0.3)


def states(report: Report) -> list[str]:
    return [rank["state"] for rank in report["ranks"]]
