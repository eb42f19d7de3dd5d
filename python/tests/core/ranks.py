"""Makes each test a job of forked ranks. Nothing here needs PyTorch."""

import os
import secrets
import signal
import traceback

import pytest
import tutti

SECONDS_ALLOWED = 60


def fork(body):
    if pid := os.fork():
        return pid
    signal.alarm(SECONDS_ALLOWED)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell ignores it for background jobs
    try:
        body()
        os._exit(0)
    except BaseException:
        print(traceback.format_exc(), flush=True)
        os._exit(1)


def exit_code(pid):
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def run(body, size, killed=None, secret=None):
    def be_rank(rank):
        with tutti.init(rank=rank, size=size, settings=settings) as comm:
            body(comm)

    settings = {"TUTTI_SECRET": secret or secrets.token_hex()}
    pids = [fork(lambda rank=rank: be_rank(rank)) for rank in range(size)]
    assert [exit_code(pid) for pid in pids] == [-signal.SIGKILL if rank == killed else 0 for rank in range(size)]


def job(*sizes, killed=None):
    """Runs a test of a communicator, for each size. Every rank must return, but the one that is to be killed."""

    def declare(body):
        @pytest.mark.parametrize("size", sizes)
        def test(size):
            run(body, size, killed)

        return test

    return declare
