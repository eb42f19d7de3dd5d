"""The commands and files of docs/deployment.md, as they stand there, under a real Slurm."""

from __future__ import annotations

import json
import re
import subprocess
from pathlib import Path

from hosts import Hosts
from job import HANG
from launchers import HERE, Cluster, need
from slurm import PROGRAMS, slurm_on

MODULES = Path("/usr/share/modules/init/bash")
ON = "2 collectives handled"


def install(prefix: Path) -> None:
    """Stands in for make install, which would have to link again: the build's own files, under this prefix."""
    files = {"modulefile.in": "share/modulefiles/tutti/0", "task-prolog.in": "libexec/tutti/task-prolog"}
    for source, target in files.items():
        text = (HERE / "../../packaging" / source).read_text()
        (prefix / target).parent.mkdir(parents=True)
        (prefix / target).write_text(text.replace("@libdir@", str(Path(".libs").resolve())))
        (prefix / target).chmod(0o755)


def test_the_page_for_sites(tmp_path: Path) -> None:
    need(*PROGRAMS, "mpicc.mpich", "mpiexec.mpich", "modulecmd")
    install(tmp_path)
    page = (HERE / "../../docs/deployment.md").read_text().replace("/opt/tutti", str(tmp_path))
    page = page.replace("/var/log/tutti", str(tmp_path))
    module, prolog, settings, exceptions = re.findall(r"```\w+\n(.*?)```", page, re.S)[:4]
    subprocess.run(["mpicc.mpich", HERE / "plain_mpi.c", "-o", tmp_path / "app"], check=True, timeout=HANG)
    (tmp_path / "legacy1").symlink_to("app")
    (tmp_path / "tutti.conf").write_text(settings + "a bad line\n")

    with Hosts() as hosts, slurm_on(hosts, prolog) as slurm:

        def run(commands: str) -> str:
            job = f"{slurm} TUTTI_LOG=info SLURM_NNODES=1 SLURM_NTASKS=2 SLURM_MPI_TYPE=pmi2"
            return Cluster(hosts, tmp_path).run(f"export {job}; set -e; {commands}")

        assert ON in run("srun ./app")
        assert ON in run("salloc -Q -n 2 srun -n 1 env -u SLURM_NTASKS mpiexec.mpich -launcher fork -np 2 ./app")
        assert re.search("LD_PRELOAD=libm.so.6:/.*libtutti-pmpi", run("LD_PRELOAD=libm.so.6 srun env"))
        assert re.findall(r"(\d) collectives handled, (\d) passed", run(exceptions)) == [("0", "2")]

        output = run("export TUTTI_CONFIG=tutti.conf; srun ./legacy1; srun ./app")
        assert output.count(ON) == 1 and output.count("warning: tutti.conf line 5 is ignored") == 1, output
        (report,) = tmp_path.glob("*.json")
        assert re.fullmatch(r"\d+-\d+.json", report.name) and json.loads(report.read_text())["all"]["calls"] == 2

        configuration = Path(slurm.partition("=")[2])
        configuration.write_text(configuration.read_text().replace(prolog, ""))
        assert "tutti" not in run("scontrol reconfigure; sleep 1; srun ./app")
        assert run(f". {MODULES}; {module} srun ./app").count(ON) == 1
