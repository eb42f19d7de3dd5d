"""The results of the tutti package's calls, against NumPy's, and the arrays that it takes and refuses."""

import array
import ast
import ctypes
import functools
import gc
import inspect
import weakref
from pathlib import Path

import numpy as np
import pytest
import tutti
from numpy.testing import assert_array_equal
from ranks import job

INTEGERS = ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "q"]
ARITHMETIC = {"sum": np.add, "prod": np.multiply, "min": np.minimum, "max": np.maximum}
BITWISE = {"band": np.bitwise_and, "bor": np.bitwise_or, "bxor": np.bitwise_xor}
LOGICAL = {"land": np.logical_and, "lor": np.logical_or, "lxor": np.logical_xor}


def data(rank, count=6, dtype="i4"):
    values = (np.arange(count) * 3 + rank * 5) % 7 - 3
    return (values + 1j * rank if np.dtype(dtype).kind == "c" else values).astype(dtype)


class OnlyDLPack:
    def __init__(self, inner):
        self.__dlpack__ = inner.__dlpack__


class OldDLPack:
    def __init__(self, inner):
        self.__dlpack__ = lambda stream=None: inner.__dlpack__()


class Waited:
    """A communicator whose calls are the nonblocking ones, each followed by its wait."""

    def __init__(self, comm):
        self.comm = comm

    def __getattr__(self, name):
        return lambda *arguments, **named: getattr(self.comm, "i" + name)(*arguments, **named).wait()


@job(1, 3)
def test_every_collective_in_both_forms(comm):
    rank, size, root = comm.rank, comm.size, comm.size - 1
    everyone = np.array([data(peer) for peer in range(size)])
    mine, total = everyone[rank], everyone.sum(0)
    mine.flags.writeable = False
    for calls in comm, Waited(comm):
        calls.barrier()
        calls.broadcast(got := mine if rank == root else mine.copy(), root)
        assert_array_equal(got, everyone[root])
        for name, wanted in ("allreduce", total), ("scan", everyone[: rank + 1].sum(0)):
            getattr(calls, name)(mine, got := np.empty_like(mine))
            getattr(calls, name)(in_place := mine.copy())
            assert_array_equal([got, in_place], [wanted, wanted])
        calls.exscan(got := mine.copy())
        assert_array_equal(got, everyone[:rank].sum(0) if rank else mine)
        calls.reduce(got := mine.copy(), op="max", root=root)
        assert_array_equal(got, everyone.max(0) if rank == root else mine)
        calls.reduce_scatter(mine, got := np.empty(6 // size, "i4"))
        assert_array_equal(got, np.split(total, size)[rank])
        calls.allgather(mine, got := np.empty_like(everyone))
        assert_array_equal(got, everyone)
        got = everyone * (np.arange(size) == rank)[:, None].astype("i4")
        calls.allgather(got[rank], got)
        assert_array_equal(got, everyone)
        calls.gather(mine, got := np.empty_like(everyone) if rank == root else None, root=root)
        assert_array_equal(got, everyone if rank == root else None)
        calls.scatter(everyone if rank == root else None, got := np.empty_like(mine), root=root)
        assert_array_equal(got, mine)
        calls.alltoall(mine, got := np.empty_like(mine))
        calls.alltoall(in_place := mine.copy())
        assert_array_equal([got, in_place], 2 * [np.hsplit(everyone, size)[rank].ravel()])


@job(3)
def test_unequal_parts(comm):
    rank, counts = comm.rank, np.array([2, 0, 4])
    parts = [data(peer, count) for peer, count in enumerate(counts)]
    whole = np.concatenate(parts)
    for calls in comm, Waited(comm):
        calls.allgather(parts[rank], got := np.empty_like(whole), counts=counts)
        assert_array_equal(got, whole)
        calls.gather(parts[rank], got := np.zeros_like(whole), root=1, counts=counts)
        assert_array_equal(got, whole * (rank == 1))
        calls.scatter(whole, got := np.empty_like(parts[rank]), counts=list(counts))
        assert_array_equal(got, parts[rank])
        calls.reduce_scatter(whole, got := np.empty_like(parts[rank]), counts=counts)
        assert_array_equal(got, 3 * parts[rank])
        calls.alltoall(
            whole + rank, got := np.empty(3 * counts[rank], "i4"), counts=counts, out_counts=3 * [counts[rank]]
        )
        assert_array_equal(got, np.concatenate([parts[rank] + peer for peer in range(3)]))


@job(3)
def test_every_type_and_op(comm):
    cases = [(dtype, ARITHMETIC | BITWISE) for dtype in INTEGERS] + [(dtype, ARITHMETIC) for dtype in "efd"]
    for dtype, ops in [*cases, ("?", LOGICAL), ("F", {"sum": np.add}), ("D", {"prod": np.multiply})]:
        for op, fold in ops.items():
            for wrap in np.asarray, OnlyDLPack, OldDLPack:
                comm.allreduce(wrap(got := data(comm.rank, dtype=dtype)), op=op)
                assert_array_equal(got, functools.reduce(fold, [data(peer, dtype=dtype) for peer in range(3)]))
    comm.allreduce(got := np.array(float(comm.rank)), op="avg")
    assert got == 1


@job(2)
def test_other_buffers(comm):
    unaligned = np.frombuffer(bytearray(8001), "f8", offset=1)
    unaligned[:] = 1
    for buffer in bytearray([1, 1]), array.array("d", [1]), (ctypes.c_int16 * 3)(1, 1, 1), unaligned:
        comm.allreduce(buffer)
        assert set(buffer) == {2}
    for dtype in [("Order", "f8"), ("name", "S3")], ">i4", "U3", "g":
        comm.broadcast(got := np.array([1, 2] if comm.rank == 0 else [0, 0]).astype(dtype))
        assert_array_equal(got, np.array([1, 2]).astype(dtype))
    comm.allreduce(np.empty((0, 3)))


@job(2)
def test_allocated_memory_is_not_copied(comm):
    values = np.frombuffer(tutti.alloc(1 << 22), "f4")
    assert not values.any() and len(tutti.alloc(0)) == 0
    values += 1
    comm.allreduce(values)
    before = comm.counter("bytes_copied")
    comm.allreduce(values)
    assert (values == 4).all() and comm.counter("bytes_copied") - before < values.nbytes / 100


@job(2)
def test_a_request_keeps_its_arrays_until_it_has_ended(comm):
    if comm.rank == 0:
        sent = data(0, 1 << 20)
        alive = weakref.ref(sent)
        comm.isend(sent, 1, tag=7)  # nobody keeps the request
        del sent
        gc.collect()
        assert alive() is not None
        comm.barrier()
        comm.send(b"late", 1)
        comm.barrier()
        comm.ibarrier().wait()
        assert alive() is None
        return
    request = comm.irecv(late := bytearray(4), 0)
    assert not request.test() and not request.wait(0) and not request.wait(timeout=0.01)
    with pytest.raises(BufferError):
        late.clear()
    comm.barrier()
    comm.recv(got := np.empty(1 << 20, "i4"), 0, 7)
    assert_array_equal(got, data(0, 1 << 20))
    assert request.wait() and request.test() and late == b"late"
    late.clear()
    comm.barrier()
    comm.barrier()


@job(2)
def test_refused_calls_leave_the_communicator_usable(comm):
    four, eight, frozen = np.ones(4), np.ones(8), np.broadcast_to(np.ones(4), 4)
    refusals = [
        ("data is read-only", lambda: comm.allreduce(frozen)),
        ("data is read-only", lambda: comm.iallreduce(b"1234")),
        ("out is read-only", lambda: comm.allreduce(four, OnlyDLPack(frozen))),
        ("out is read-only", lambda: comm.recv(frozen, 1 - comm.rank)),
        ("data is not contiguous", lambda: comm.allreduce(eight[::2])),
        ("data is not contiguous", lambda: comm.allreduce(eight.reshape(2, 4).T)),
        ("out is not contiguous", lambda: comm.allreduce(four, OnlyDLPack(eight[::2]))),
        ("data must be an array.*list", lambda: comm.allreduce([1, 2])),
        ("out must be an array.*str", lambda: comm.allreduce(four, "max")),
        ("holds Python objects", lambda: comm.broadcast(four.astype(object))),
        ("holds Python objects", lambda: comm.broadcast(np.zeros(1, [("a", "i4"), ("b", object)]))),
        ("moved, but not reduced", lambda: comm.allreduce(four.astype(four.dtype.newbyteorder()))),
        ("different types", lambda: comm.allreduce(four, four.astype("f4"))),
        ("out has 8 elements, but needs 4", lambda: comm.allreduce(four, eight)),
        ("out has 4 elements, but needs 16", lambda: comm.allgather(eight, four)),
        ("data has 4 elements, but needs 16", lambda: comm.reduce_scatter(four, eight)),
        ("data has 4 elements, but needs 3", lambda: comm.allgather(four, eight, counts=[3, 3])),
        ("cannot share equally", lambda: comm.alltoall(four[:3])),
        ("counts has 1 items", lambda: comm.allgather(four, eight, counts=[4])),
        (r"counts\[1\] is -4", lambda: comm.allgather(four, eight, counts=[4, -4])),
        ("both counts and out_counts", lambda: comm.alltoall(four, eight, counts=[2, 2])),
        ("overlap", lambda: comm.allreduce(eight[:4], eight[1:5])),
        ("overlap", lambda: comm.allgather(eight[:4] if comm.rank else eight[4:], eight)),
        ("the op is 'mean'; it must be one of sum, ", lambda: comm.allreduce(four, op="mean")),
        ("band has no meaning for float64", lambda: comm.allreduce(four, op="band")),
        ("the root is 2", lambda: comm.broadcast(four, 2)),
        ("no parameter 'root'", lambda: comm.allreduce(four, root=0)),
        ("given 'data' twice", lambda: comm.allreduce(four, data=four)),
        ("lacks its argument 'peer'", lambda: comm.send(four)),
        ("by name", lambda: comm.allreduce(four, four, "max")),
        ("the color is -1", lambda: comm.split(-1)),
        ("the timeout is 0", lambda: comm.set_timeout(0)),
        ("nbytes is -1", lambda: tutti.alloc(-1)),
        ("rank and size", lambda: tutti.init(rank=0)),
    ]
    for pattern, call in refusals:
        with pytest.raises((ValueError, TypeError), match=pattern):
            call()
    comm.allreduce(four)
    assert (four == 2).all()


def test_the_type_hints_are_those_of_the_methods():
    for kind in ast.parse(Path(tutti.__file__).with_name("_native.pyi").read_text()).body:
        if not isinstance(kind, ast.ClassDef) or kind.name.startswith("_"):
            continue
        real = getattr(tutti, kind.name)
        hinted = {method.name: method for method in kind.body if not method.name.startswith("_")}
        assert set(hinted) == {name for name in vars(real) if not name.startswith("_")}
        for name, method in hinted.items():
            if not method.decorator_list:
                names = [argument.arg for argument in method.args.args + method.args.kwonlyargs]
                assert names == list(inspect.signature(getattr(real, name)).parameters)
