"""Starts the ranks of a Python program on this host. If one fails, the others are ended."""

from __future__ import annotations

import argparse
import os
import secrets
import signal
import subprocess
import sys

SECONDS_TO_REPORT = 2  # for the other ranks, to say what they saw


def run(arguments: list[str], size: int) -> int:
    # Ranks that are all on one host, and have one parent, find each other with no address.
    job = {"TUTTI_SECRET": secrets.token_hex(), **os.environ, "WORLD_SIZE": str(size), "LOCAL_WORLD_SIZE": str(size)}
    job |= {"TUTTI_SIZE": str(size)}
    running: dict[int, subprocess.Popen[bytes]] = {}
    status = 0

    def pass_on(number: int, _frame: object) -> None:
        for process in list(running.values()):
            os.kill(process.pid, signal.SIGKILL if number == signal.SIGALRM else number)

    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGALRM):
        signal.signal(number, pass_on)
    signal.signal(signal.SIGINT, lambda *_: signal.alarm(SECONDS_TO_REPORT))  # a terminal signals the ranks too
    for rank in range(size):
        environment = job | dict.fromkeys(("TUTTI_RANK", "RANK", "LOCAL_RANK"), str(rank))
        stdin = subprocess.DEVNULL if rank else None
        process = subprocess.Popen([sys.executable, *arguments], env=environment, stdin=stdin)
        running[process.pid] = process
    while running:
        ended = os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOWAIT)
        code = running.pop(ended.si_pid).wait() if ended else 0
        if code and not status:
            status = code if code > 0 else 128 - code
            signal.alarm(SECONDS_TO_REPORT)
    return status


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tutti", description=__doc__)
    parser.add_argument("-n", type=int, required=True, metavar="RANKS", help="how many to start")
    parser.add_argument("script")
    parser.add_argument("arguments", nargs=argparse.REMAINDER)
    options = parser.parse_args()
    if options.n < 1:
        parser.error(f"-n is {options.n}; it must be 1 or more")
    return run([options.script, *options.arguments], options.n)


if __name__ == "__main__":
    sys.exit(main())
