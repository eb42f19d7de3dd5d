"""The race of bench/compare --rdma. Every pair of ranks goes through the port, even on one host."""

import csv
import json
import re
import socket
import subprocess
import sys
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from .card import Port
from .cases import FIELDS, Match, Rows, in_one_process, output_of, play_rounds
from .contenders import CONDA, TOP, UCC, UCX, Command, compile_for

RIVALS = {"openmpi5": "Open MPI 5 + UCX", "ucc": "UCC", "mpich": "MPICH + libfabric"}
COUNTS = ["copies", "wire", "instructions"]
COUNTED = ["counted/main.c", "counted/steps.c", "counted/wrappers.c"]
PACKAGES = ["openmpi", "mpich", "ucx", "ucc", "libfabric", "rdma-core"]
COUNT_TIMEOUT, TIME_TIMEOUT = 240, 900
ROUTINE = r"to the last rank|: verbs link to rank|^\w+,\d+,"  # lines that say nothing of a failure


def compile_programs(build: Path, rivals: list[str]) -> None:
    (build / "compare").mkdir(exist_ok=True)
    for rival in filter(installed, rivals):
        compile_for(rival, "paired.c", build / "compare" / rival)
        others = [f"{TOP}/bench/{source}" for source in COUNTED[1:]]
        compile_for(rival, COUNTED[0], build / f"compare/counted-{rival}", *others, "-fno-builtin", "-rdynamic", "-ldl")


def installed(rival: str) -> bool:
    return (CONDA / rival / "bin/mpiexec").exists()


def versions(rival: str) -> str:
    found = (path.name.rsplit("-", 2)[:2] for path in sorted(CONDA.glob(f"{rival}/conda-meta/*.json")))
    return ", ".join(" ".join(package) for package in found if package[0] in PACKAGES)


@dataclass
class Race:
    build: Path
    port: Port
    hosts: list[str]

    def launcher(self, rival: str, ranks: int, counting: bool) -> Command:
        """Ranks are spread over the hosts. For counts, UCX must post through the provider and copy with memcpy."""
        hosts = ",".join(self.hosts[rank % len(self.hosts)] for rank in range(ranks))
        binding = "none" if counting else "core"
        settings = f"TUTTI_TRANSPORT=verbs TUTTI_VERBS_DEVICE={self.port.name}" + " TUTTI_LOG=info" * counting
        if rival == "mpich":
            options = f"-hosts {hosts} -bind-to {binding}"
            settings += " MPIR_CVAR_CH4_NETMOD=ofi MPIR_CVAR_NOLOCAL=1 FI_PROVIDER=verbs;ofi_rxm"
            settings += f" FI_UNIVERSE_SIZE={max(16, ranks)}"
            settings += f" FI_VERBS_IFACE={self.port.interface}" * bool(self.port.interface)
        else:
            options = f"--allow-run-as-root --host {hosts} --bind-to {binding} --mca btl self --mca coll ^han "
            options += UCC if rival == "ucc" else UCX
            options += " --oversubscribe --mca mpi_yield_when_idle 1" * (counting and ranks > 2)
            settings += f" UCX_NET_DEVICES={self.port.name} UCX_TLS="
            settings += "rc_verbs,ud_verbs,self UCX_MODULES=ib UCX_BUILTIN_MEMCPY_MIN=inf" if counting else "ib,self"
        mpiexec = [f"{CONDA / rival}/bin/mpiexec", "-n", str(ranks), *options.split()]
        return [*mpiexec, "env", f"LD_LIBRARY_PATH={self.build}/.libs:{CONDA / rival}/lib", *settings.split()]

    def jobs(self, counts: list[str]) -> list[tuple[int, list[str]]]:
        """The ranks and the arguments of each run of the counting program. Within a host, nothing reaches the wire."""
        counter = self.port.sent_counter()[0]
        wire = ["wire", str(counter)] * ("wire" in counts and len(self.hosts) > 1 and counter.exists())
        jobs = [(2, wire + ["instructions"] * ("instructions" in counts)), (4, ["copies"] * ("copies" in counts))]
        return [job for job in jobs if job[1]]

    def count(self, rival: str, counts: list[str], preload: bool) -> Rows:
        rows: Rows = []
        for ranks, arguments in self.jobs(counts):
            print(f"{RIVALS[rival]}{' alone' * (not preload)}: counting on {ranks} ranks", file=sys.stderr)
            program = [f"{self.build}/tutti-run"] * preload + [f"{self.build}/compare/counted-{rival}", *arguments]
            bounded = ["timeout", "-k", "5", str(COUNT_TIMEOUT), *self.launcher(rival, ranks, True), *program]
            done = subprocess.run(bounded, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
            if done.returncode != 0:
                raise RuntimeError(f"{'timed out' if done.returncode == 124 else 'failed'}:\n{done.stderr}")
            if preload and not re.search(r"verbs to the last rank.*handled, 0 passed", done.stderr, re.DOTALL):
                raise RuntimeError(f"did not keep every call on verbs:\n{done.stderr}")
            rows += filter(None, csv.reader(done.stdout.splitlines()))
        return rows

    def time(self, rival: str, arguments: list[str], troubles: dict[str, str]) -> Rows:
        program = [f"{self.build}/tutti-run", f"{self.build}/compare/{rival}", *arguments]
        try:
            return in_one_process(self.launcher(rival, max(2, len(self.hosts)), False) + program, TIME_TIMEOUT)
        except RuntimeError as error:
            troubles[f"Timing beside {RIVALS[rival]}"] = self.cause("failed: " + str(error).partition("\n")[2])
            return []

    def cause(self, error: object) -> str:
        """Prints all of it, and gives its start with no host's name or address, and no folder."""
        print(error, file=sys.stderr)
        lines = (line for line in str(error).splitlines() if re.search("[a-z]", line) and not re.search(ROUTINE, line))
        text = " ".join(" ".join(lines).split())
        for name in {host.partition(".")[0] for host in [*self.hosts, socket.gethostname()]}:
            text = re.sub(rf"(?<![a-z0-9]){re.escape(name)}(\.[\w-]+)*(?![a-z0-9])", "HOST", text, flags=re.IGNORECASE)
        text = re.sub(r"\d+(\.\d+){3}|[0-9a-f]*(:[0-9a-f]*){3,}|\b[0-9a-f]+::[0-9a-f:]+\b", "ADDRESS", text)
        return re.sub(r"(/[^/\s]+)+/", "", text)[:400]


def measure(race: Race, rivals: list[str], counts: list[str], timed: list[str], rounds: int, folder: Path) -> None:
    """Writes counts.json, steps.csv and samples.csv. `timed` has paired.c's arguments, or none for no times."""
    facts = race.port.facts() | {"Hosts": str(len(race.hosts))}
    facts["Tutti"] = output_of([f"{race.build}/tutti-run", "--version"])[0]
    rows: dict[str, Rows] = {}
    left_out: dict[str, str] = {}
    troubles: dict[str, str] = {}
    for rival in rivals:
        if not installed(rival):
            left_out[RIVALS[rival]] = "is not installed; it needs micromamba"
            continue
        facts[RIVALS[rival]] = versions(rival)
        try:
            rows[rival] = race.count(rival, counts, preload=True)
        except RuntimeError as with_tutti:
            try:
                race.count(rival, counts, preload=False)
                troubles[f"Tutti beside {RIVALS[rival]}"] = race.cause(with_tutti)
            except RuntimeError as alone:
                left_out[RIVALS[rival]] = race.cause(alone)
    with (folder / "steps.csv").open("w") as file:
        csv.writer(file).writerows(
            [RIVALS[rival], *row[1:]] for rival in rows for row in rows[rival] if row[0] == "step"
        )
    with (folder / "samples.csv").open("w") as file:
        csv.writer(file, lineterminator="\n").writerow(FIELDS)
        if timed:
            matches = [Match(RIVALS[rival], partial(race.time, rival, timed, troubles)) for rival in rows]
            play_rounds(f"{max(2, len(race.hosts))} ranks", matches, rounds, file)
    unit = {"wire": race.port.sent_counter()[1]}
    found = [
        [RIVALS[rival], row[1], row[2], *(float(value) * unit.get(row[1], 1) for value in row[3:])]
        for rival in rows
        for row in rows[rival]
        if row[0] == "count"
    ]
    record = {"facts": facts, "in_software": race.port.in_software, "left_out": left_out, "troubles": troubles}
    (folder / "counts.json").write_text(json.dumps(record | {"counts": found}, indent=1))
