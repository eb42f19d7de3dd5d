"""The RDMA port and the hosts that a race over verbs uses, from sysfs and the batch system."""

import os
import platform
import re
import subprocess
from pathlib import Path
from typing import NamedTuple


def text_of(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""


class Port(NamedTuple):
    folder: Path

    @property
    def device(self) -> Path:
        return self.folder.parents[1]

    @property
    def name(self) -> str:
        return f"{self.device.name}:{self.folder.name}"

    @property
    def in_software(self) -> bool:
        """Soft-RoCE and siw have no hardware under them."""
        return (self.device / "parent").exists() or not (self.device / "device").exists()

    @property
    def interface(self) -> str:
        of_infiniband = (path.name for path in sorted(self.device.glob("device/net/*")))
        return text_of(self.folder / "gid_attrs/ndevs/0") or next(of_infiniband, "")

    def sent_counter(self) -> tuple[Path, int]:
        """A file, and the bytes in its unit."""
        if self.in_software:
            return Path(f"/sys/class/net/{self.interface}/statistics/tx_bytes"), 1
        return self.folder / "counters/port_xmit_data", 4

    def facts(self) -> dict[str, str]:
        card = (text_of(self.device / name) for name in ("hca_type", "board_id", "device/vendor", "device/device"))
        cpu = re.search(r"model name\s*: (.*)", text_of(Path("/proc/cpuinfo")))
        return {
            "Card": " ".join([self.name, *filter(None, card)]) + " (in software)" * self.in_software,
            "Firmware": text_of(self.device / "fw_ver") or "none",
            "Link": f"{text_of(self.folder / 'link_layer')}, {text_of(self.folder / 'rate')}",
            "Kernel": platform.release(),
            "CPU": f"{cpu[1] if cpu else platform.machine()}; cores: {os.cpu_count()}",
        }


def best_port() -> Port | None:
    """The fastest active port, among those of TUTTI_VERBS_DEVICE if that is set."""
    named = os.environ.get("TUTTI_VERBS_DEVICE", "")
    ports = [Port(folder) for folder in sorted(Path("/sys/class/infiniband").glob("*/ports/*"))]
    ports = [port for port in ports if text_of(port.folder / "state").endswith(": ACTIVE")]
    if named and not (ports := [port for port in ports if {port.name, port.device.name} & set(named.split(","))]):
        raise RuntimeError(f"TUTTI_VERBS_DEVICE={named} names no active port")

    def merit(port: Port) -> tuple[bool, float]:
        return not port.in_software, float(text_of(port.folder / "rate").partition(" ")[0] or 0)

    return max(ports, key=merit) if ports else None


def allocated_hosts() -> list[str]:
    """Those of Slurm, PBS or LSF, or else this one."""
    if "SLURM_JOB_NODELIST" in os.environ:
        names = subprocess.check_output(["scontrol", "show", "hostnames"], text=True, timeout=60)
    elif "PBS_NODEFILE" in os.environ:
        names = Path(os.environ["PBS_NODEFILE"]).read_text()
    else:
        names = os.environ.get("LSB_HOSTS", "localhost")
    return list(dict.fromkeys(names.split()))
