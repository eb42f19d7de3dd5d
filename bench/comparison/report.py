"""Turns samples into tables and a plot.

Small-message times have two modes, and a run lands in one of them, so a contender's score at a size is its second-best
round. Its spread is how far its median lies above that.
"""

import csv
from collections import defaultdict
from pathlib import Path
from statistics import geometric_mean, median
from typing import NamedTuple

from .contenders import CONTROL, CONTROLLED, NATIVE, PRELOAD

Group = tuple[str, str, str]  # case, call, inputs
Scores = dict[str, dict[int, "Score"]]  # by contender and size

# Each subject is compared with the fastest of the group's other contenders that are no subjects themselves.
SUBJECTS = (PRELOAD, NATIVE, CONTROL, "Tutti", "bfloat16", "float16", "reproducible")


class Score(NamedTuple):
    us: float
    spread: float

    def at_median(self) -> "Score":
        return Score(self.us * (1 + self.spread), 0)


class Result(NamedTuple):
    size: int
    own: Score
    rival: str
    theirs: Score

    @property
    def ratio(self) -> float:
        return self.theirs.us / self.own.us


def load(samples: Path) -> dict[Group, Scores]:
    times: dict[tuple[Group, str, int], list[float]] = defaultdict(list)
    with samples.open() as file:
        for row in csv.DictReader(file):
            times[(row["case"], row["call"], row["inputs"]), row["contender"], int(row["bytes"])].append(
                float(row["us"])
            )
    groups: dict[Group, Scores] = defaultdict(lambda: defaultdict(dict))
    for (group, contender, size), values in times.items():
        score = sorted(values)[len(values) > 2]
        groups[group][contender][size] = Score(score, median(values) / score - 1)
    return groups


def compare(scores: Scores, subject: str) -> list[Result]:
    rivals = [CONTROLLED] if subject == CONTROL else [name for name in scores if name not in SUBJECTS]
    results = []
    for size, own in sorted(scores[subject].items()):
        theirs, rival = min((scores[name][size], name) for name in rivals if size in scores[name])
        results.append(Result(size, own, rival, theirs))
    return results


def mean_by_medians(scores: Scores, subject: str) -> float:
    medians = {name: {size: one.at_median() for size, one in sizes.items()} for name, sizes in scores.items()}
    return geometric_mean(result.ratio for result in compare(medians, subject))


def size_text(size: int) -> str:
    unit = min(max(size.bit_length() - 1, 0) // 10, 2)
    return f"{size >> 10 * unit} {('B', 'KiB', 'MiB')[unit]}"


def score_text(score: Score) -> str:
    return f"{score.us:,.{2 if score.us < 10 else 1 if score.us < 100 else 0}f} (+{score.spread:.0%})"


def plot(groups: dict[Group, Scores], path: Path) -> None:
    from matplotlib import rcParams
    from matplotlib.figure import Figure

    rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "tutti"})
    figure = Figure(figsize=(10, 3.8), layout="constrained")
    for axes, inputs in zip(figure.subplots(1, 2, sharey=True), ("unchanged", "rewritten"), strict=True):
        scores = groups["shm", "allreduce", inputs]
        sizes = sorted(scores[PRELOAD])
        fastest = [result.theirs.us for result in compare(scores, PRELOAD)]
        for name in sorted(set(scores) - {CONTROL}, key=lambda name: (name not in SUBJECTS, name)):
            speeds = [best / scores[name][size].us for size, best in zip(sizes, fastest, strict=True)]
            axes.plot(
                sizes, speeds, label=name, marker="o" if name in SUBJECTS else None, lw=2.2 if name in SUBJECTS else 1
            )
        axes.set_xscale("log", base=2)
        axes.set_xticks(sizes[::2], [size_text(size) for size in sizes[::2]])
        axes.set_title(f"float allreduce, 2 ranks, shared memory, inputs {inputs}", size=10)
        axes.grid(alpha=0.3)
    figure.axes[0].set_ylabel("speed, where the fastest peer is 1")
    figure.axes[0].set_ylim(bottom=0)
    figure.axes[1].legend(fontsize=8, loc="upper left", bbox_to_anchor=(1, 1))
    figure.savefig(path, metadata={"Date": None})


def write(samples: Path, folder: Path) -> str:
    """Writes the report's files, and returns its summary."""
    groups = load(samples)
    summary = [
        "| Case | Call | Inputs | Subject | Rival's time over subject's: geometric mean | Least | At | By medians |",
        "|---" * 8 + "|",
    ]
    details = []
    with (folder / "results.csv").open("w") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(
            ["case", "call", "inputs", "subject", "bytes", "us", "spread", "rival", "rival_us", "rival_spread", "ratio"]
        )
        for group, scores in groups.items():
            for subject in (name for name in SUBJECTS if name in scores):
                results = compare(scores, subject)
                worst = min(results, key=lambda result: result.ratio)
                mean = geometric_mean(result.ratio for result in results)
                figures = f"{mean:.2f} | {worst.ratio:.2f} | {size_text(worst.size)}"
                summary.append(
                    f"| {' | '.join(group)} | {subject} | {figures} | {mean_by_medians(scores, subject):.2f} |"
                )
                details += [
                    f"\n## {', '.join(group)}: {subject}\n",
                    "| Size | µs | Rival | µs | Ratio |",
                    "|---" * 5 + "|",
                ]
                for one in results:
                    cells = size_text(one.size), score_text(one.own), one.rival, score_text(one.theirs)
                    details.append(f"| {' | '.join(cells)} | {one.ratio:.2f} |")
                    own, theirs = ([score.us, round(score.spread, 3)] for score in (one.own, one.theirs))
                    writer.writerow([*group, subject, one.size, *own, one.rival, *theirs, round(one.ratio, 3)])
    (folder / "results.md").write_text("\n".join(summary + details) + "\n")
    if ("shm", "allreduce", "unchanged") in groups:
        plot(groups, folder / "results.svg")
    return "\n".join(summary)
