"""Ranks on the hosts of scripts/cluster: where they are, the rate of the ports, and the least that those carry."""

import re
from collections import Counter
from dataclasses import dataclass

from .contenders import TOP, Command

UNSHAPED = "unshaped"


def layout(text: str) -> str:
    """HxR is H hosts of R ranks each, in blocks. Otherwise there is a digit for each rank's host, as in 012012."""
    hosts = set(Cluster(text, UNSHAPED).hosts)
    if len(hosts) < 2 or hosts != set(range(len(hosts))):
        raise ValueError(text)
    return text


def rate(text: str) -> str:
    """In Mbit/s, or "unshaped"."""
    if not re.fullmatch(rf"[1-9]\d*|{UNSHAPED}", text):
        raise ValueError(text)
    return text


@dataclass(frozen=True)
class Cluster:
    layout: str
    rate: str

    @property
    def hosts(self) -> list[int]:
        """Of each rank."""
        count, blocks, each = self.layout.partition("x")
        return [host for host in range(int(count)) for _ in range(int(each))] if blocks else list(map(int, count))

    @property
    def shaped(self) -> bool:
        return self.rate != UNSHAPED

    @property
    def ports(self) -> str:
        return f"ports shaped to {self.rate} Mbit/s" if self.shaped else "unshaped ports"

    def host_file(self) -> str:
        return "".join(f"h{host}\n" for host in self.hosts)

    def around(self, command: Command) -> Command:
        return [f"{TOP}/scripts/cluster", str(len(set(self.hosts))), self.rate + "mbit" * self.shaped, *command]

    def least_bytes(self, call: str, size: int) -> float:
        """What must pass one way through the busiest port, for a whole vector of `size` bytes and root 0."""
        hosts = self.hosts
        shares = {host: ranks / len(hosts) for host, ranks in Counter(hosts).items()}
        factors = {
            "allreduce": 2 * (1 - 1 / len(shares)),
            "alltoall": max(len(hosts) * share * (1 - share) for share in shares.values()),
            **dict.fromkeys(("reduce", "broadcast"), 1.0),
            **dict.fromkeys(("gather", "scatter"), 1 - shares[hosts[0]]),
            **dict.fromkeys(("allgather", "reduce_scatter"), 1 - min(shares.values())),
        }
        return size * factors[call]

    def least_microseconds(self, call: str, size: int) -> float:
        return self.least_bytes(call, size) * 8 / int(self.rate)
