#!/usr/bin/env python3
"""Runs tests of failures, from the build folder. The exit status is 77 if this machine cannot run one.

scenarios.py TRANSPORT            lists those that apply to it
scenarios.py TRANSPORT NAME...    runs them
"""

import importlib
import signal
import sys

from job import SCENARIOS, Unavailable

for topic in "admission", "hosts", "tenancy", "stalls", "starts", "limits", "recovery", "mismatches", "deaths":
    importlib.import_module(topic)


def main(transport: str, *names: str) -> int:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("timed out"))
    if not names:
        print(*(name for name, (_, transports) in SCENARIOS.items() if transport in transports), sep="\n")
    try:
        for name in names:
            SCENARIOS[name][0](transport)
    except Unavailable as reason:
        print(reason)
        return 77
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
