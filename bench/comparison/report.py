"""Turns samples into tables and a plot.

A ratio is a rival's time over Tutti's. A size's score is the median of its paired ratios, against the rival that comes
closest at that size.
"""

import csv
from collections import defaultdict
from pathlib import Path
from statistics import geometric_mean, median
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Score(NamedTuple):
    ratio: float
    rival: str
    tutti_us: float
    rival_us: float


Scores = dict[int, list[Score]]  # by size, the closest rival first
Groups = dict[tuple[str, str], Scores]  # by case and call


def load(samples: Path) -> Groups:
    pairs: dict[tuple[str, str, int, str], list[tuple[float, float]]] = defaultdict(list)
    with samples.open() as file:
        for row in csv.DictReader(file):
            key = row["case"], row["call"], int(row["bytes"]), row["rival"]
            pairs[key].append((float(row["tutti_us"]), float(row["rival_us"])))
    groups: Groups = defaultdict(lambda: defaultdict(list))
    for (case, call, size, rival), times in pairs.items():
        own, theirs = zip(*times, strict=True)
        scores = groups[case, call][size]
        scores.append(Score(median(other / mine for mine, other in times), rival, median(own), median(theirs)))
        scores.sort()
    return groups


def size_text(size: int) -> str:
    unit = min(max(size.bit_length() - 1, 0) // 10, 2)
    return f"{size / 1024**unit:.4g} {('B', 'KiB', 'MiB')[unit]}"


def time_text(us: float) -> str:
    return f"{us:,.{2 if us < 10 else 1 if us < 100 else 0}f}"


def new_figure() -> "Figure":
    from matplotlib import rcParams
    from matplotlib.figure import Figure

    rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "tutti"})
    return Figure(figsize=(10, 3.8), layout="constrained")


def plot(groups: Groups, path: Path) -> None:
    figure = new_figure()
    titles = {"preload": "through the preload", "heap": "with the heap as well"}
    for axes, (case, title) in zip(figure.subplots(1, 2, sharey=True), titles.items(), strict=True):
        for call in ("allreduce", "broadcast", "allgather", "alltoall"):
            if scores := groups.get((case, call)):
                sizes = sorted(scores)
                axes.plot(sizes, [scores[size][0].ratio for size in sizes], label=call, marker="o")
        axes.axhline(1, color="black", lw=1)
        axes.set_xscale("log", base=2)
        axes.set_xticks(sizes[::2], [size_text(size) for size in sizes[::2]])
        axes.set_title(f"2 ranks, shared memory, {title}", size=10)
        axes.grid(alpha=0.3)
    figure.axes[0].set_ylabel("the closest MPI's time over Tutti's")
    figure.axes[0].set_ylim(bottom=0)
    figure.axes[0].legend(fontsize=8)
    figure.savefig(path, metadata={"Date": None})


def write(samples: Path, folder: Path) -> str:
    """Writes the report's files, and returns its summary."""
    groups = load(samples)
    summary = ["| Case | Call | Geometric mean | Worst | At | Against |", "|---" * 6 + "|"]
    details = []
    for (case, call), scores in groups.items():
        closest = {size: rivals[0] for size, rivals in sorted(scores.items())}
        worst = min(closest, key=closest.__getitem__)
        mean = geometric_mean(score.ratio for score in closest.values())
        cells = case, call, f"{mean:.2f}", f"{closest[worst].ratio:.2f}", size_text(worst), closest[worst].rival
        summary.append(f"| {' | '.join(cells)} |")
        details += [f"\n## {case}: {call}\n", "| Size | Tutti, µs | Closest rival | µs | Ratio |", "|---" * 5 + "|"]
        for size, score in closest.items():
            times = f"{time_text(score.tutti_us)} | {score.rival} | {time_text(score.rival_us)}"
            details.append(f"| {size_text(size)} | {times} | {score.ratio:.2f} |")
    (folder / "results.md").write_text("\n".join(summary + details) + "\n")
    if ("preload", "allreduce") in groups and ("heap", "allreduce") in groups:
        plot(groups, folder / "results.svg")
    return "\n".join(summary)
