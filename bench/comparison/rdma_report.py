"""Turns what bench/compare --rdma measured into one report that a site can send, and says where instructions go."""

import csv
import json
import subprocess
from bisect import bisect
from collections import Counter, defaultdict
from functools import cache
from pathlib import Path

from . import report
from .across_report import table

TITLES = {
    "copied": "KiB copied, 1 MiB",
    "requests": "Work requests, 1 MiB",
    "wire": "Bytes on the wire, 8 B",
    "instructions": "Instructions, 8 B, 60 ms late",
    "unpolled": "Instructions, 8 B, 9 ms late",
}
MOST = {
    ("copied", "broadcast"): 0,
    ("copied", "allreduce"): 0,
    ("copied", "allgather"): 1024,
    ("wire", "allreduce"): 320,
}
METHOD = """\
Calls are warm, on memory from malloc, and a size is the whole vector's. Those of 1 MiB have 4 ranks, and their counts
are sums over the ranks. Copies are those of 1 KiB or more through memcpy and memmove. Calls of 8 B have 2 ranks. Bytes
on the wire are both ports', and need two hosts. Instructions are counted on x86-64, outside the verbs provider, in the
rank that arrives last: for "broadcast" that is the receiver. After 60 ms the preload's helper thread has polled the
peer's message, and the target is two thirds of the best rival's count. After 9 ms the call polls, as a rival's always
does. Tutti is counted beside each rival, and judged by its highest count. For counts, UCX is held to plain verbs.
"""
IN_SOFTWARE = "**This device is software (Soft-RoCE or siw), so these times say nothing of a card.**\n"


def count_row(what: str, call: str, pairs: dict[str, tuple[float, float]], rivals: list[str]) -> list[str]:
    own = sorted(round(mine) for mine, _ in pairs.values())
    most: float | None = MOST.get((what, call))
    if what == "instructions" and call != "broadcast at the root":
        most = min(theirs for _, theirs in pairs.values()) * 2 // 3
    judged = ["", ""]
    if most is not None:
        judged = [f"{most:,.0f}", "met" if own[-1] <= most else "MISSED"]
    others = [f"{pairs[rival][1]:,.0f}" if rival in pairs else "" for rival in rivals]
    return [
        TITLES[what],
        call,
        " to ".join(dict.fromkeys(f"{one:,.0f}" for one in (own[0], own[-1]))),
        *others,
        *judged,
    ]


@cache
def functions(library: str) -> list[tuple[int, str]]:
    listed = subprocess.run(["nm", "-Cn", "--defined-only", library], capture_output=True, text=True, check=False)
    symbols = (line.split(maxsplit=2) for line in listed.stdout.splitlines())
    return [(0, ""), *((int(address, 16), name) for address, kind, name in symbols if kind in "tTwW")]


def write_profile(folder: Path) -> None:
    """Each side's median call of each kind, by function, in the order in which they first ran."""
    calls: dict[str, Counter[str]] = defaultdict(Counter)
    with (folder / "steps.csv").open() as file:
        for rival, side, call, library, address in csv.reader(file):
            known = functions(library)
            name = known[bisect(known, int(address, 16), key=lambda symbol: symbol[0]) - 1][1]
            title = f"{call}: {'Tutti beside ' * (side == 'MPI')}{rival}"
            calls[title][f"{Path(library).name} {name[:160]}"] += 1
    with (folder / "instructions.txt").open("w") as file:
        for title, spent in calls.items():
            print(
                f"{spent.total():6} {title}",
                *(f"{count:6}   {name}" for name, count in spent.items()),
                "",
                sep="\n",
                file=file,
            )


def write(samples: Path, folder: Path) -> tuple[str, bool]:
    """Writes the report's files. Gives its summary, and whether every target that was measured is met."""
    record = json.loads((folder / "counts.json").read_text())
    cells: dict[tuple[str, str], dict[str, tuple[float, float]]] = defaultdict(dict)
    for rival, what, call, own, theirs in sorted(record["counts"], key=lambda row: list(TITLES).index(row[1])):
        cells[what, call][rival] = own, theirs
    rivals = list(dict.fromkeys(row[0] for row in record["counts"]))
    rows = [count_row(what, call, pairs, rivals) for (what, call), pairs in cells.items()]
    lines = ["# Tutti over RDMA", "", *table(["What", "Ran on"], record["facts"].items()), "## Counts", ""]
    lines += table(["Count", "Call", "Tutti", *rivals, "At most", "Verdict"], rows)
    notes = [f"- Not measured: {title}." for what, title in TITLES.items() if all(what != key[0] for key in cells)]
    notes += [f"- Left out: {rival} `{cause}`" for rival, cause in record["left_out"].items()]
    notes += [f"- {what} `{cause}`" for what, cause in record["troubles"].items()]
    lines += [*notes, ""] * bool(notes) + [METHOD]
    summary, details = "\n".join(lines), ""
    if report.load(samples):
        heading = [
            "## Times",
            "",
            *[IN_SOFTWARE] * record["in_software"],
            "A ratio is the closest rival's time over Tutti's.",
            "",
        ]
        times = report.write(samples, folder)
        summary += "\n".join(["", *heading, times])
        details = (folder / "results.md").read_text().removeprefix(times).replace("\n## ", "\n### ")
    (folder / "results.md").write_text(summary + details)
    write_profile(folder)
    return summary, bool(rows) and not record["troubles"] and all(row[-1] != "MISSED" for row in rows)
