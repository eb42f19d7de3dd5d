"""What is timed, and the shuffled rounds of it. Every sample is a pair of times: Tutti's and a rival's."""

import csv
import random
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple, TextIO

from .contenders import Command, Programs

NAMES = ["preload", "heap", "control", "4-ranks", "8-ranks", "beside-a-busy-process", "tcp"]
NAMES += ["floor", "16-bit", "reproducible"]
CALLS = ["allreduce", "broadcast", "allgather", "alltoall", "reduce_scatter", "barrier", "iallreduce", "persistent"]
FIELDS = ["case", "rival", "call", "bytes", "tutti_us", "rival_us"]
TIMEOUT = 120

Rows = list[list[str]]  # the last four fields
Times = dict[str, str]  # by size


class Match(NamedTuple):
    rival: str
    play: Callable[[], Rows]


def output_of(command: Command, timeout: int = TIMEOUT) -> list[str]:
    bounded = ["timeout", "-k", "5", str(timeout), *command]
    done = subprocess.run(bounded, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
    if done.returncode != 0 or not done.stdout or "tutti[" in done.stderr:
        raise RuntimeError(f"this failed: {' '.join(command)}\n{done.stdout}{done.stderr}")
    return done.stdout.splitlines()


def in_one_process(command: Command, timeout: int = TIMEOUT) -> Rows:
    return [row for row in csv.reader(output_of(command, timeout)) if len(row) == 4 and row[1].isdigit()]


def beside_a_busy_process(command: Command) -> Rows:
    with subprocess.Popen(["timeout", str(TIMEOUT), "sh", "-c", "while :; do :; done"]) as busy:
        try:
            return in_one_process(command)
        finally:
            busy.terminate()


def bench_times(*commands: Command) -> Times:
    return {row["bytes"]: row["avg_us"] for command in commands for row in csv.DictReader(output_of(command))}


def floor_times(programs: Programs, column: int) -> Times:
    return {row[0]: row[column] for row in map(str.split, output_of([f"{programs.folder}/floor"])[1:])}


def in_turn(label: str, tutti: Callable[[], Times], rival: Callable[[], Times]) -> Rows:
    """For sides that cannot share a process."""
    times = {side: side() for side in random.sample([tutti, rival], 2)}
    return [[label, size, own, times[rival][size]] for size, own in times[tutti].items() if size in times[rival]]


def against_mpi(programs: Programs, case: str, calls: list[str]) -> Iterator[Match]:
    wrapper = [] if case == "control" else programs.through_tutti(*["--heap"] * (case == "heap"))
    ranks = int(case.partition("-")[0]) if case.endswith("-ranks") else 2
    play: Callable[[Command], Rows] = in_one_process
    if case == "beside-a-busy-process":
        play = beside_a_busy_process
    for rival, command in (programs.on_tcp() if case == "tcp" else programs.on_shared_memory(ranks, wrapper)).items():
        possible = [call for call in calls if (call, rival) != ("persistent", "Open MPI 4")]
        if possible:
            yield Match(rival, partial(play, command + (possible if case in ("preload", "heap") else ["allreduce"])))


def matches(programs: Programs, case: str, calls: list[str], baseline: Path | None) -> Iterator[Match]:
    def bench(*options: str, ranks: int = 2, setting: str = "") -> Callable[[], Times]:
        commands = (["env", *setting.split(), *programs.tutti_bench(one, ranks)] for one in options)
        return partial(bench_times, *commands)

    if case == "floor":
        for column, buffers in enumerate(("alloc", "plain"), 1):
            own = bench(*(f"--back-to-back -b {buffers} -m {sizes}" for sizes in ("8", "64K:16M -f 16")))
            yield Match("floor", partial(in_turn, buffers, own, partial(floor_times, programs, column)))
    elif case == "16-bit":
        for name in ("bfloat16", "float16"):
            yield Match("float32", partial(in_turn, name, bench(f"-t {name} -m 1M:64M -f 4"), bench("-m 1M:64M -f 4")))
    elif case == "reproducible":
        for ranks in (2, 3, 6):
            sizes = partial(bench, "-m 16:16M -f 32", ranks=ranks)
            yield Match("default", partial(in_turn, f"{ranks} ranks", sizes(setting="TUTTI_REPRODUCIBLE=1"), sizes()))
    elif baseline:
        yield Match("baseline", partial(in_one_process, programs.beside(baseline)))
    else:
        yield from against_mpi(programs, case, calls)


def play_rounds(case: str, all_matches: list[Match], rounds: int, file: TextIO) -> None:
    for number in range(rounds):
        print(f"{case}: round {number + 1} of {rounds}", file=sys.stderr)
        for match in random.sample(all_matches, len(all_matches)):
            csv.writer(file, lineterminator="\n").writerows([case, match.rival, *row] for row in match.play())
            file.flush()


def measure(
    programs: Programs, names: list[str], calls: list[str], baseline: Path | None, rounds: int, file: TextIO
) -> None:
    csv.writer(file, lineterminator="\n").writerow(FIELDS)
    for case in names:
        play_rounds(case, list(matches(programs, case, calls, baseline)), rounds, file)
