"""How the tutti package's communicators start, change, fail and end."""

import os
import pickle
import signal
import socket
import subprocess
import sys
import threading

import numpy as np
import pytest
import ranks
import tutti
from ranks import job


def members(comm, mine):
    comm.allgather(np.array([mine]), everyone := np.empty(comm.size, int))
    return everyone.tolist()


def launch(tmp_path, program, size=2):
    (script := tmp_path / "program.py").write_text(program)
    command = [sys.executable, "-m", "tutti", "-n", str(size), script, "-n"]
    return subprocess.run(command, capture_output=True, text=True, timeout=ranks.SECONDS_ALLOWED)


def test_ranks_that_multiprocessing_forks_leave_in_order(tmp_path):
    program = f"""
import multiprocessing, time, tutti
def be_rank(rank):
    global comm
    comm = tutti.init(rank=rank, size=2, settings={{"TUTTI_SECRET": "{tmp_path}"}})
    comm.barrier()
    time.sleep(rank / 2)
    comm.broadcast(bytearray(8))
workers = [multiprocessing.get_context("fork").Process(target=be_rank, args=(rank,)) for rank in range(2)]
for worker in workers: worker.start()
for worker in workers: worker.join()
print([worker.exitcode for worker in workers])
"""
    result = launch(tmp_path, program, size=1)
    assert result.stdout == "[0, 0]\n", result.stderr


def test_a_program_needs_only_the_package_and_need_not_close(tmp_path):
    program = """
import array, os, sys, tutti
comm = tutti.init()
part = comm.dup()
comm.allreduce(total := array.array("i", [comm.rank]))
assert not {"torch", "numpy", "jax"} & set(sys.modules)
os.write(1, f"{total[0]}{sys.argv[1]} ".encode())
"""
    result = launch(tmp_path, program, 3)
    assert (result.returncode, result.stdout, result.stderr) == (0, "3-n 3-n 3-n ", "")


def test_the_launcher_ends_the_others_when_a_rank_fails(tmp_path):
    assert launch(tmp_path, "import os, tutti\nif os.environ['RANK'] == '1': exit(7)\ntutti.init()").returncode == 7


def test_exit_while_a_daemon_thread_waits(tmp_path):
    program = """
import threading, time, tutti
comm = tutti.init()
side = comm.dup()
def listen():
    try:
        side.recv(bytearray(1), 1 - comm.rank)
    except tutti.Error:
        pass
threading.Thread(target=listen, daemon=True).start()
time.sleep(0.1)
comm.barrier()
"""
    result = launch(tmp_path, program)
    assert result.returncode == 0, result.stderr


def test_the_callers_allgather_and_settings():
    with tutti.init(rank=0, size=1, allgather=lambda mine: [mine]) as comm:
        assert repr(comm) == "<tutti.Communicator: rank 0 of 1>"
    with pytest.raises(ValueError, match="closed"):
        comm.barrier()
    with pytest.raises(ZeroDivisionError):
        tutti.init(rank=0, size=2, allgather=lambda mine: 1 / 0)
    with pytest.raises(ValueError, match="from each of 2 ranks"):
        tutti.init(rank=0, size=2, allgather=lambda mine: [mine])
    with pytest.raises(tutti.SettingError, match="TUTTI_TRANSPORT"):
        tutti.init(settings={"TUTTI_TRANSPORT": "pigeon"})


@job(3)
def test_split(comm):
    part = comm.split(None if comm.rank == 1 else 5, key=-comm.rank)
    assert part is None if comm.rank == 1 else members(part, comm.rank) == [2, 0]
    comm.barrier()


@job(3, killed=1)
def test_an_error_has_its_culprit_and_the_rest_shrink(comm):
    if comm.rank == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    with pytest.raises(tutti.PeerError, match="rank 1") as caught:
        comm.barrier()
    assert pickle.loads(pickle.dumps(caught.value)).culprit == 1
    with comm.shrink() as survivors:
        assert members(survivors, comm.rank) == [0, 2]


@job(2)
def test_mismatches_and_stalls(comm):
    differing, late = comm.dup(), comm.dup()
    with pytest.raises(tutti.MismatchError, match="3 x float64") as caught:
        differing.iallreduce(np.ones(3 + comm.rank)).wait()
    assert caught.value.culprit is None
    if comm.rank == 0:
        late.set_timeout(0.1)
        with pytest.raises(tutti.StallError) as caught:
            late.barrier()
        assert caught.value.culprit == 1
    comm.barrier()


def test_grow():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        place = f"127.0.0.1:{probe.getsockname()[1]}"

    def member(comm):
        with comm.grow(place, wait=30) as grown:
            assert members(grown, comm.rank) == [0, 1, 9]
            assert grown.grow(place, wait=0) is None

    def newcomer():
        with tutti.join(place, settings={"TUTTI_SECRET": place}) as comm:
            assert members(comm, 9) == [0, 1, 9]
            assert comm.grow() is None

    pid = ranks.fork(newcomer)
    ranks.run(member, 2, secret=place)
    assert ranks.exit_code(pid) == 0


def interrupt_soon():
    """From a Python thread, which could not run if the wait held the GIL."""
    threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()


@job(2)
def test_ctrl_c_ends_every_wait(comm):
    for wait in lambda side: side.barrier(), lambda side: side.ibarrier().wait(), lambda side: side.split(0):
        side = comm.dup()
        if comm.rank == 0:
            with pytest.raises(KeyboardInterrupt):
                interrupt_soon(), wait(side)
        else:
            with pytest.raises(tutti.AbortedError):
                side.recv(bytearray(1), 0)
    if comm.rank == 0:
        with pytest.raises(KeyboardInterrupt):
            interrupt_soon(), tutti.init(rank=0, size=2, settings={"TUTTI_SECRET": "alone"})


@job(2)
def test_a_handler_may_close_but_not_call_the_communicator_that_waits(comm):
    side, handled = comm.dup(), []

    def handler(*_):
        with pytest.raises(RuntimeError, match="in another call"):
            side.barrier()
        handled.append(side.close())

    if comm.rank == 0:
        signal.signal(signal.SIGINT, handler)
        with pytest.raises(tutti.AbortedError):
            interrupt_soon(), side.barrier()
        assert handled
    comm.barrier()


@job(2)
def test_requests_outlive_their_communicator(comm):
    side = comm.dup()
    if comm.rank == 0:
        side.irecv(bytearray(1), 1)
        request = side.ibarrier()
        side.close()
        with pytest.raises(tutti.AbortedError):
            request.wait()
    comm.barrier()
