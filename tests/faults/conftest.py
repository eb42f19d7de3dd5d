import glob

import pytest


@pytest.fixture(params=["shm", "tcp", pytest.param("verbs", marks=pytest.mark.verbs)])
def transport(request: pytest.FixtureRequest) -> str:
    return request.param


def pytest_runtest_setup(item: pytest.Item) -> None:
    if item.get_closest_marker("verbs") and not glob.glob("/sys/class/infiniband/*"):
        pytest.skip("there is no RDMA device; guest.sh runs this on Soft-RoCE")
