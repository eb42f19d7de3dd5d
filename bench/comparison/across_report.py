"""Turns the samples of bench/compare --hosts into tables, verdicts and a plot. Ratios are as in report.py."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple, TypeVar

from .cluster import UNSHAPED, Cluster
from .report import Score, load, new_figure, size_text, time_text

LARGE = 2 << 20  # from here on, a port's burst is too small to matter
MOST_OF_WIRE, LEAST_MEAN, LEAST_CELL = 1.10, 1.3, 0.95
EXTREME_RATES, LEAST_CALL_MEAN = ("40", UNSHAPED), 0.97  # there it is enough not to lose

Key = TypeVar("Key")


class Cell(NamedTuple):
    cluster: Cluster
    call: str
    size: int
    score: Score  # against the closest rival

    @property
    def has_bound(self) -> bool:
        return self.cluster.shaped and self.size >= LARGE

    @property
    def of_wire(self) -> float:
        return self.score.tutti_us / self.cluster.least_microseconds(self.call, self.size)

    def __str__(self) -> str:
        return f"{self.call} of {size_text(self.size)} on {self.cluster.layout}"


def grouped(cells: Iterable[Cell], key: Callable[[Cell], Key]) -> dict[Key, list[Cell]]:
    groups = defaultdict(list)
    for cell in cells:
        groups[key(cell)].append(cell)
    return groups


def by_call(cells: Iterable[Cell]) -> dict[str, list[Cell]]:
    return grouped(cells, lambda cell: cell.call)


def mean(cells: list[Cell]) -> float:
    return geometric_mean(cell.score.ratio for cell in cells)


def worst(cells: list[Cell]) -> Cell:
    return min(cells, key=lambda cell: cell.score.ratio)


def furthest_from_wire(cells: list[Cell]) -> Cell | None:
    bounded = [cell for cell in cells if cell.has_bound]
    return max(bounded, key=lambda cell: cell.of_wire) if bounded else None


def table(header: list[str], rows: Iterable[Iterable[str]]) -> list[str]:
    return [f"| {' | '.join(header)} |", "|---" * len(header) + "|", *(f"| {' | '.join(row)} |" for row in rows), ""]


def verdicts(cells: list[Cell]) -> Iterator[tuple[str, str, bool]]:
    """Of the cells of one rate: each target, what was measured, and whether that meets it."""
    if cell := furthest_from_wire(cells):
        target = f"From {size_text(LARGE)}, at most {MOST_OF_WIRE:.2f} of the wire's time"
        yield target, f"{cell.of_wire:.3f}, {cell}", cell.of_wire <= MOST_OF_WIRE
    if cells[0].cluster.rate in EXTREME_RATES:
        least, call = min((mean(own), call) for call, own in by_call(cells).items())
        yield f"No call's mean below {LEAST_CALL_MEAN}", f"{least:.3f}, {call}", least >= LEAST_CALL_MEAN
    else:
        yield f"A mean of {LEAST_MEAN}", f"{mean(cells):.3f}", mean(cells) >= LEAST_MEAN
        cell = worst(cells)
        yield f"No cell below {LEAST_CELL}", f"{cell.score.ratio:.3f}, {cell}", cell.score.ratio >= LEAST_CELL


def summary_row(call: str, cells: list[Cell]) -> list[str]:
    low, far = worst(cells), furthest_from_wire(cells)
    row = [call, f"{mean(cells):.2f}", f"{low.score.ratio:.2f}", f"{size_text(low.size)} on {low.cluster.layout}"]
    return [*row, f"{far.of_wire:.2f} on {far.cluster.layout}" if far else ""]


def detail_row(cell: Cell) -> list[str]:
    score = cell.score
    times = [time_text(score.tutti_us), score.rival, time_text(score.rival_us), f"{score.ratio:.2f}"]
    of_wire = f"{cell.of_wire:.2f}" if cell.has_bound else ""
    return [cell.cluster.layout, cell.call, size_text(cell.size), *times, of_wire]


def plot(cells: list[Cell], path: Path) -> None:
    """A bar is the geometric mean over the layouts, and a dot is one layout."""
    figure = new_figure()
    calls, sizes = list(by_call(cells)), sorted({cell.size for cell in cells})
    bounded = [cell for cell in cells if cell.has_bound]
    panels = figure.subplots(1, 1 + bool(bounded), squeeze=False, width_ratios=[3, 2][: 1 + bool(bounded)])[0]

    def bars(panel: int, own: list[Cell], value: Callable[[Cell], float], slot: int, slots: int, **style: str) -> None:
        groups = by_call(own)
        places = [calls.index(call) + 0.8 * (slot + 0.5) / slots - 0.4 for call in groups]
        panels[panel].bar(places, [geometric_mean(map(value, some)) for some in groups.values()], 0.8 / slots, **style)
        for place, some in zip(places, groups.values(), strict=True):
            panels[panel].plot([place] * len(some), list(map(value, some)), ".", color="black", markersize=2.5)

    for slot, size in enumerate(sizes):
        own = [cell for cell in cells if cell.size == size]
        bars(0, own, lambda cell: cell.score.ratio, slot, len(sizes), label=size_text(size))
    panels[0].set_ylabel("the closest MPI's time over Tutti's")
    if bounded:
        bars(1, bounded, lambda cell: cell.of_wire, 0, 2, label="Tutti", color="C2")
        bars(
            1, bounded, lambda c: c.of_wire * c.score.rival_us / c.score.tutti_us, 1, 2, label="closest MPI", color="C7"
        )
        panels[1].set_ylabel(f"time over the wire's least, from {size_text(LARGE)}")
    for axes in panels:
        axes.axhline(1, color="black", lw=1)
        axes.set_xticks(range(len(calls)), calls, rotation=30, ha="right")
        axes.grid(axis="y", alpha=0.3)
        axes.legend(fontsize=8)
    layouts = len({cell.cluster.layout for cell in cells})
    title = f"Across hosts: TCP between network namespaces of one machine, with {cells[0].cluster.ports}"
    figure.suptitle(f"{title}\nbars are means, and dots are the layouts of ranks ({layouts})", size=10)
    figure.savefig(path, metadata={"Date": None})


def write(samples: Path, folder: Path) -> tuple[str, bool]:
    """Writes the report's files. Gives its summary, and whether every target is met."""
    cells = [
        Cell(Cluster(*case.split()), call, size, rivals[0])
        for (case, call), scores in load(samples).items()
        for size, rivals in sorted(scores.items())
    ]
    summary: list[str] = []
    details: list[str] = []
    all_met = True
    for rate, own in grouped(cells, lambda cell: cell.cluster.rate).items():
        judged = list(verdicts(own))
        all_met &= all(met for _, _, met in judged)
        summary += [f"## With {own[0].cluster.ports}", ""]
        header = ["Call", "Geometric mean", "Worst", "At", "Most of the wire's time"]
        summary += table(header, (summary_row(call, some) for call, some in by_call(own).items()))
        rows = ((target, measured, "met" if met else "MISSED") for target, measured, met in judged)
        summary += table(["Target", "Measured", "Verdict"], rows)
        details += [f"## Every cell, with {own[0].cluster.ports}", ""]
        header = ["Layout", "Call", "Size", "Tutti, µs", "Closest rival", "µs", "Ratio", "Of the wire's time"]
        details += table(header, map(detail_row, own))
        plot(own, folder / f"hosts-{rate}.svg")
    (folder / "results.md").write_text("\n".join(summary + details))
    return "\n".join(summary), all_met
