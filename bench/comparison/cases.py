"""What is timed, and the rounds that interleave it."""

import csv
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple, TextIO

from .contenders import CONTROL, NATIVE, PRELOAD, Command, Programs

NAMES = ["shm", "4-ranks", "8-ranks", "tcp", "floor", "16-bit", "reproducible"]
CALLS = ["allreduce", "broadcast", "barrier", "reduce_scatter", "allgather", "alltoall"]
FIELDS = ["case", "contender", "call", "inputs", "bytes", "us"]
TIMEOUT, TIMED_OUT = 60, 124

Rows = Iterator[list[str]]


class Entry(NamedTuple):
    case: str
    contender: str
    command: Command
    parse: Callable[[str], Rows]  # gives the last four fields


def timing_rows(output: str) -> Rows:
    return (row for row in csv.reader(output.splitlines()) if len(row) == 4 and row[0] in CALLS)


def bench_rows(output: str, inputs: str = "unchanged") -> Rows:
    return (["allreduce", inputs, row["bytes"], row["avg_us"]] for row in csv.DictReader(output.splitlines()))


def floor_rows(output: str) -> Rows:
    for line in output.splitlines()[1:]:
        size, shared, private = line.split()
        yield ["allreduce", "alloc", size, shared]
        yield ["allreduce", "plain", size, private]


def entries(programs: Programs, case: str, calls: list[str]) -> Iterator[Entry]:
    if case == "floor":
        yield Entry(case, "floor", [f"{programs.folder}/floor"], floor_rows)
        for buffers in ("plain", "alloc"):
            for sizes in ("8", "64K:16M -f 16", "64M"):
                command = programs.tutti_bench(f"--back-to-back -b {buffers} -m {sizes}")
                yield Entry(case, "Tutti", command, partial(bench_rows, inputs=buffers))
    elif case == "16-bit":
        for name in ("float32", "bfloat16", "float16"):
            yield Entry(case, name, programs.tutti_bench(f"-t {name} -m 1M:64M -f 4"), bench_rows)
    elif case == "reproducible":
        for ranks in (2, 3, 6):
            for name, value in (("default", 0), ("reproducible", 1)):
                command = ["env", f"TUTTI_REPRODUCIBLE={value}", *programs.tutti_bench("-m 16:16M -f 32", ranks)]
                yield Entry(case, name, command, partial(bench_rows, inputs=f"{ranks} ranks"))
    else:
        ranks = int(case.partition("-")[0]) if case.endswith("-ranks") else 2
        for name, command in (programs.on_tcp() if case == "tcp" else programs.on_shared_memory(ranks)).items():
            if case == "shm" and name not in (NATIVE, CONTROL):
                yield Entry(case, name, command + calls, timing_rows)
            elif case == "shm" or name not in (NATIVE, CONTROL):
                yield Entry(case, name, [*command, "allreduce"], timing_rows)


def measure(programs: Programs, names: list[str], calls: list[str], rounds: int, file: TextIO) -> None:
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(FIELDS)
    for case in names:
        runs = list(entries(programs, case, calls))
        for number in range(rounds):
            print(f"{case}: round {number + 1} of {rounds}", file=sys.stderr)
            for entry in list(runs):
                command = ["timeout", "-k", "5", str(TIMEOUT), *entry.command]
                done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
                rows = list(entry.parse(done.stdout))
                # Some peers spin while they share a core, and would take hours.
                if done.returncode == TIMED_OUT and case.endswith("-ranks") and entry.contender != PRELOAD:
                    print(f"{case}: leaving out {entry.contender}, which took over {TIMEOUT} s", file=sys.stderr)
                    runs.remove(entry)
                elif done.returncode != 0 or not rows or "tutti[" in done.stderr:
                    raise RuntimeError(f"{entry.contender} failed: {' '.join(command)}\n{done.stdout}{done.stderr}")
                writer.writerows([case, entry.contender, *row] for row in rows)
                file.flush()
