"""Jobs under each MPI that --mpi names. The current folder is a build."""

import contextlib
import os
import re
import shutil
import subprocess
import time
from pathlib import Path

import pytest
from stacks import STACKS, TOP

BUILD = Path.cwd()
HERE = TOP / "tests/mpi"


def pytest_addoption(parser):
    parser.addoption("--mpi", default="openmpi,mpich", help=f"some of {','.join(STACKS)}")


def pytest_generate_tests(metafunc):
    if "name" in metafunc.fixturenames:
        metafunc.parametrize("name", metafunc.config.getoption("mpi").split(","))


def pytest_configure(config):
    config.addinivalue_line("markers", "under(*names): the test applies only to these MPIs")


def pytest_collection_modifyitems(items):
    def applies(item):
        marker = item.get_closest_marker("under")
        return not marker or item.callspec.params["name"] in marker.args

    items[:] = filter(applies, items)


class Jobs:
    build = BUILD
    run = BUILD / "tutti-run"

    def __init__(self, name, folder):
        self.stack, self.folder, self.programs = STACKS[name], folder, BUILD / "tests/mpi" / name
        self.ranks = self.stack.ranks
        if not shutil.which(self.stack.launcher[0]):
            pytest.skip(f"there is no {self.stack.launcher[0]}")

    def reference(self):
        return Jobs(self.stack.reference, self.folder) if self.stack.reference else self

    def program(self, source, *flags, name=None):
        """Built once for each MPI, and again if any of the tests' sources has changed."""
        path = self.programs / (name or Path(source).stem)
        newest = max(file.stat().st_mtime for file in (HERE / source, *HERE.glob("*.h")))
        if not path.exists() or path.stat().st_mtime < newest:
            self.programs.mkdir(parents=True, exist_ok=True)
            self.stack.compile(HERE / source, path, "-O1", "-DOMPI_SKIP_MPICXX", "-DMPICH_SKIP_MPICXX", *flags)
        return path

    def launch(self, *words, fails=False, **settings):
        """Gives stdout and stderr together."""
        done = subprocess.run(
            ["timeout", "-k", "5", "120", *self.stack.launcher, *map(str, words)],
            cwd=self.folder,
            env=os.environ | self.stack.environment | {"TUTTI_LOG": "info"} | settings,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )
        if done.returncode == 124 or bool(done.returncode) != fails:
            pytest.fail(f"status {done.returncode} from {done.args}:\n{done.stdout[-3000:]}", pytrace=False)
        return done.stdout

    @contextlib.contextmanager
    def started(self, *words, ranks, **settings):
        """A preloaded job that runs until the block ends. Its output goes to the file `log`."""
        with (self.folder / "log").open("w") as log:
            # In the background, timeout would pass a signal on twice, and a launcher kills its ranks at the second.
            command = ["timeout", "--foreground", "-k", "5", "60", *self.stack.launcher, "-n", ranks, self.run, *words]
            environment = os.environ | self.stack.environment | settings
            job = subprocess.Popen(
                list(map(str, command)),
                cwd=self.folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        try:
            yield job
        finally:
            job.terminate()
            job.wait()

    def log_when(self, pattern, count=1):
        end = time.monotonic() + 40
        while len(re.findall(pattern, log := (self.folder / "log").read_text())) < count:
            assert time.monotonic() < end, log
            time.sleep(0.05)
        return log

    def preloaded(self, *words, ranks=None, **options):
        return self.launch("-n", ranks or self.ranks, self.run, *words, **options)

    def semantics(self, *checks, **options):
        return self.preloaded(self.program("semantics.cc"), *checks, **options)


@pytest.fixture
def mpi(name, tmp_path):
    return Jobs(name, tmp_path)


@pytest.fixture
def open_mpi(tmp_path):
    """For what does not depend on the MPI, and for Debian's programs."""
    return Jobs("openmpi", tmp_path)


@pytest.fixture
def intel(tmp_path):
    return Jobs("intel", tmp_path)
