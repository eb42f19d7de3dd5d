"""Runs PyTorch's own distributed_test, from the installed package, on Gloo and on Tutti.

    python python/conformance/run.py [TEST...]

The status is 1 unless Tutti passes every test that Gloo does, but for those that are tied to Gloo.
"""

import multiprocessing
import os
import sys
import tempfile
import types
import unittest

TIED_TO_GLOO = {
    "test_monitored_barrier_gloo": "PyTorch 2.10 refuses any other name",
    "test_monitored_barrier_gloo_subgroup": "PyTorch 2.10 refuses any other name",
    "test_monitored_barrier_gloo_rank_0_timeout": "it expects the words of Gloo's error",
}

temporary = tempfile.TemporaryDirectory()
os.environ.update(BACKEND="gloo", WORLD_SIZE="3", TEMP_DIR=temporary.name)
# Neither Debian nor conda-forge has this package, of which the tests use only a base class.
sys.modules["expecttest"] = types.ModuleType("expecttest")
vars(sys.modules["expecttest"]).update(TestCase=unittest.TestCase, ACCEPT=False)

from torch.testing._internal.distributed import distributed_test  # noqa: E402


class PosingAsGloo(str):
    """A backend's name that leads the tests down Gloo's branches, so that none is skipped for it."""

    __hash__ = str.__hash__

    def __eq__(self, other: object) -> bool:
        return other in ("gloo", str(self))

    def __ne__(self, other: object) -> bool:
        return not self == other


class Test(distributed_test.TestDistBackend, distributed_test.DistributedTest._DistTestBase):
    def setUp(self) -> None:
        super().setUp()
        self._start_processes(multiprocessing.get_context("fork").Process)


def passes(backend: str, name: str) -> bool:
    distributed_test.BACKEND = PosingAsGloo(backend)
    result = unittest.TestResult()
    Test(name).run(result)
    for _, trace in result.errors + result.failures:
        print(f"{name} on {backend}: {trace}", file=sys.stderr, flush=True)
    return result.wasSuccessful() and not result.skipped


def main(names: list[str]) -> int:
    Test.setUpClass()
    wanted = [name for name in names or unittest.TestLoader().getTestCaseNames(Test) if passes("gloo", name)]
    failed = [name for name in wanted if not passes("tutti", name)]
    for name in failed:
        excuse = f", which is tied to Gloo: {TIED_TO_GLOO[name]}" if name in TIED_TO_GLOO else ""
        print(f"Tutti fails {name}{excuse}")
    print(f"Gloo passes {len(wanted)} tests, and Tutti {len(wanted) - len(failed)} of those")
    return not wanted or any(name not in TIED_TO_GLOO for name in failed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
