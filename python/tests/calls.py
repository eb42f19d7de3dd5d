"""The results of each call, against what plain tensor arithmetic gives for every rank's data."""

import functools
import itertools
import sys
import threading
import time
from collections.abc import Callable, Iterator
from fractions import Fraction
from typing import Any

import torch
import torch.distributed as dist
import tutti_torch
from harness import announce, await_event, counter, job, join, same
from torch import Tensor

Op = dist.ReduceOp
INTEGERS = [torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64]
FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
COMPLEX = [torch.complex64, torch.complex128]
FOLDS = {Op.SUM: torch.add, Op.PRODUCT: torch.mul, Op.MIN: torch.minimum, Op.MAX: torch.maximum}
BITWISE = {Op.BAND: torch.bitwise_and, Op.BOR: torch.bitwise_or, Op.BXOR: torch.bitwise_xor}

# Each gives a copy of a matrix that lies differently in memory.
LAYOUTS: list[Callable[[Tensor], Tensor]] = [
    torch.clone,
    lambda x: x.t().clone(memory_format=torch.contiguous_format).t(),
    lambda x: torch.stack([x, x], dim=2)[:, :, 1],
    lambda x: torch.cat([x, x])[len(x) :],
    lambda x: tutti_torch.empty(x.shape, dtype=x.dtype).copy_(x),
]


@functools.cache
def drawn(seed: int, rows: int, dtype: torch.dtype, columns: int) -> Tensor:
    generator = torch.Generator().manual_seed(seed)
    parts = torch.randint(2 if dtype == torch.bool else 6, (2, rows, columns), generator=generator)
    return (parts[0] + 1j * parts[1] if dtype.is_complex else parts[0]).to(dtype)


def data(seed: int, rows: int = 6, dtype: torch.dtype = torch.float32, columns: int = 5) -> Tensor:
    """Small whole numbers, which every type sums and multiplies exactly."""
    return drawn(seed, rows, dtype, columns).clone()


def summed(tensors: Any) -> Tensor:
    return functools.reduce(torch.add, tensors)


class Form:
    """One way of making calls. Ranks differ in layout, and in whether they ask for async_op."""

    def __init__(self, turn: int, dtype: torch.dtype, columns: int) -> None:
        self.lay = LAYOUTS[turn % len(LAYOUTS)]
        self.async_op = turn % 2 == 0
        self.data = functools.partial(data, dtype=dtype, columns=columns)

    def tensor(self, seed: int, rows: int = 6) -> Tensor:
        return self.lay(self.data(seed, rows))

    def blank(self, rows: int = 6) -> Tensor:
        return self.tensor(999, rows)

    def call(self, function: Callable[..., Any], *arguments: Any, **named: Any) -> None:
        work = function(*arguments, **named, async_op=self.async_op)
        assert (work is not None) == self.async_op
        if work:
            work.wait()


def forms(rank: int) -> Iterator[Form]:
    for turn, dtype in itertools.product(range(10), [*INTEGERS, *FLOATS, *COMPLEX, torch.bool]):
        yield Form(turn + rank, dtype, 5)
    for turn, columns in itertools.product(range(5), [0, 20011]):
        yield Form(turn + rank, torch.float32, columns)


@job(1, 2, 3)
def test_reductions_of_every_type_and_layout(rank: int, size: int) -> None:
    for form in forms(rank):
        total = summed(form.data(peer) for peer in range(size))
        form.call(dist.all_reduce, tensor := form.tensor(rank))
        same(tensor, total)
        form.call(dist.reduce, tensor := form.tensor(rank), size - 1)
        same(tensor, total if rank == size - 1 else form.data(rank))
        form.call(dist.reduce_scatter_tensor, out := form.blank(6 // size), form.tensor(rank))
        same(out, total.tensor_split(size)[rank])
        for rows in [2] * size, range(size):
            parts = [form.tensor(10 * rank + to, rows[to]) for to in range(size)]
            form.call(dist.reduce_scatter, out := form.blank(rows[rank]), parts)
            same(out, summed(form.data(10 * peer + rank, rows[rank]) for peer in range(size)))


@job(1, 2, 3)
def test_movements_of_every_type_and_layout(rank: int, size: int) -> None:
    peers, root = range(size), size // 2
    for form in forms(rank):
        everything = torch.cat([form.data(peer) for peer in peers])
        form.call(dist.barrier)
        form.call(dist.broadcast, tensor := form.tensor(rank), root)
        same(tensor, form.data(root))
        form.call(dist.all_gather_into_tensor, out := form.blank(6 * size), form.tensor(rank))
        same(out, everything)
        for rows in [6] * size, peers:
            form.call(dist.all_gather, outs := [form.blank(some) for some in rows], form.tensor(rank, rows[rank]))
            same(torch.cat(outs), torch.cat([form.data(peer, rows[peer]) for peer in peers]))
        outs = [form.blank() for _ in peers]
        form.call(dist.gather, form.tensor(rank), outs if rank == root else None, root)
        if rank == root:
            same(torch.cat(outs), everything)
        form.call(dist.scatter, out := form.blank(), [form.tensor(to) for to in peers] if rank == root else None, root)
        same(out, form.data(rank))


@job(1, 2, 3)
def test_all_to_all_of_every_type_and_layout(rank: int, size: int) -> None:
    peers = range(size)
    for form in forms(rank):
        form.call(dist.all_to_all_single, out := form.blank(), form.tensor(rank))
        same(out, torch.cat([form.data(peer).tensor_split(size)[rank] for peer in peers]))
        # Rank 0 alone has equal parts, and need not say so.
        rows = [1 + rank * peer for peer in peers]
        sent = [form.tensor(10 * rank + peer, rows[peer]) for peer in peers]
        wanted = torch.cat([form.data(10 * peer + rank, rows[peer]) for peer in peers])
        splits = rows if rank else None
        form.call(dist.all_to_all_single, out := form.blank(sum(rows)), form.lay(torch.cat(sent)), splits, splits)
        same(out, wanted)
        form.call(dist.all_to_all, outs := [form.blank(some) for some in rows], sent)
        same(torch.cat(outs), wanted)


@job(3)
def test_every_op(rank: int, size: int) -> None:
    for dtype in [*INTEGERS, *FLOATS, torch.bool]:
        for op, fold in (FOLDS if dtype in FLOATS else FOLDS | BITWISE).items():
            dist.all_reduce(tensor := data(rank, dtype=dtype), op)
            same(tensor, functools.reduce(fold, (data(peer, dtype=dtype) for peer in range(size))))
    for dtype in FLOATS:
        mean = (summed(data(peer, dtype=torch.float64) for peer in range(size)) / size).to(dtype)
        dist.all_reduce(tensor := data(rank, dtype=dtype), Op.AVG)
        same(tensor, mean)
        dist.reduce_scatter_tensor(out := data(9, 2, dtype), data(rank, dtype=dtype), Op.AVG)
        same(out, mean.chunk(size)[rank])


@job(3)
def test_integers_are_summed_and_then_divided_towards_zero(rank: int, size: int) -> None:
    for dtype in [*INTEGERS, torch.uint16, torch.uint32, torch.uint64]:
        limits = torch.iinfo(dtype)
        sums = [0, 5, 6, limits.max - 1, limits.max, limits.min + 1 if limits.min else 4]
        mine = torch.tensor([(total + rank) // size for total in sums], dtype=dtype)
        mean = torch.tensor([int(Fraction(total, size)) for total in sums], dtype=dtype)
        dist.all_reduce(tensor := mine.clone(), Op.AVG)
        same(tensor, mean)
        dist.all_reduce(strided := torch.stack([mine, mine], 1)[:, 0], Op.AVG, async_op=True).wait()
        same(strided, mean)
        dist.reduce(tensor := mine.clone(), 1, Op.AVG)
        same(tensor, mean if rank == 1 else mine)
        dist.reduce_scatter_tensor(out := mine[:2].clone(), mine, Op.AVG)
        same(out, mean.chunk(size)[rank])
        dist.reduce_scatter(out := mine[:2].clone(), list(mine.chunk(size)), Op.AVG)
        same(out, mean.chunk(size)[rank])


@job(3)
def test_odd_tensors(rank: int, size: int) -> None:
    total = summed(data(peer) for peer in range(size))
    dist.all_reduce(scalar := torch.tensor(rank))
    same(scalar, torch.tensor(sum(range(size))))
    dist.all_reduce(parameter := torch.nn.Parameter(LAYOUTS[1](data(rank))), async_op=True).wait()
    same(parameter.detach(), total)
    with torch.inference_mode():
        work = dist.all_reduce(tensor := LAYOUTS[2](data(rank)), async_op=True)
    work.get_future().wait()
    same(tensor, total)
    image = data(rank).view(1, 3, 2, 5)
    dist.all_reduce(image := image.contiguous(memory_format=torch.channels_last) if rank else image)
    same(image, total.view(1, 3, 2, 5))
    dist.all_gather_into_tensor(out := torch.empty(4 * size), torch.tensor(float(rank)).expand(4))
    same(out, torch.arange(float(size)).repeat_interleave(4))
    dist.broadcast(tiny := data(rank).to(torch.float8_e5m2), 1)
    same(tiny.float(), data(1))


@job(2)
def test_views_with_lazy_flags(rank, size):
    def numbers(peer):
        return data(peer, dtype=torch.complex64)

    for view in torch.conj, lambda x: x.conj().imag, torch._neg_view:
        dist.group.WORLD.allreduce([tensor := view(numbers(rank))]).wait()
        same(tensor, view(numbers(0) + numbers(1)))
        dist.group.WORLD.broadcast(tensor := view(numbers(rank)), 1).wait()
        same(tensor, view(numbers(1)))
        dist.group.WORLD.alltoall_base(out := view(numbers(9)), view(numbers(rank)), [], []).wait()
        same(out, view(torch.cat([numbers(peer).chunk(size)[rank] for peer in range(size)])))
    dist.all_gather_into_tensor(out := torch.ones(8), torch._efficientzerotensor(4))
    same(out, torch.zeros(8))


@job(3)
def test_a_sum_with_factors(rank, size):
    for factor in rank + 0.5, torch.tensor([rank + 0.5]):
        dist.all_reduce(tensor := data(rank), dist._make_nccl_premul_sum(factor))
        same(tensor, summed(data(peer) * (peer + 0.5) for peer in range(size)))


@job(2)
def test_several_tensors_from_each_rank(rank, size):
    dist.group.WORLD.allreduce(tensors := [data(rank), data(rank + 2)]).wait()
    for tensor in tensors:
        same(tensor, summed(map(data, range(4))))


@job(3)
def test_inputs_inside_outputs(rank: int, size: int) -> None:
    for place in rank, 0:
        whole = data(99, 6 * size)
        dist.all_gather_into_tensor(whole, whole.chunk(size)[place].copy_(data(rank)))
        same(whole, torch.cat([data(peer) for peer in range(size)]))
        whole = data(rank)
        dist.reduce_scatter_tensor(part := whole.chunk(size)[place], whole)
        same(part, summed(data(peer) for peer in range(size)).chunk(size)[rank])
    dist.all_to_all_single(tensor := data(rank), tensor)
    same(tensor, torch.cat([data(peer).chunk(size)[rank] for peer in range(size)]))


@job(3)
def test_sparse_sums(rank: int, size: int) -> None:
    def masked(peer: int) -> Tensor:
        return data(peer) * (data(peer + 10) < 2 * peer)  # rank 0 has nothing

    for sparse_dimensions in 1, 2:
        dist.all_reduce(tensor := masked(rank).to_sparse(sparse_dimensions))
        same(tensor.to_dense(), summed(map(masked, range(size))))


@job(3)
def test_coalesced_calls(rank: int, size: int) -> None:
    seeds, peers = [0, 10], range(size)
    totals = [summed(data(seed + peer) for peer in peers) for seed in seeds]
    gathered = [torch.cat([data(seed + peer) for peer in peers]) for seed in seeds]
    for async_ops in False, True:
        for function, rows, wanted in [
            (lambda out, tensor: dist.all_reduce(out.copy_(tensor)), 6, totals),
            (dist.all_gather_into_tensor, 6 * size, gathered),
            (dist.reduce_scatter_tensor, 2, [total.chunk(size)[rank] for total in totals]),
        ]:
            outs = [data(99, rows) for _ in seeds]
            with dist._coalescing_manager(async_ops=async_ops) as manager:
                for out, seed in zip(outs, seeds, strict=True):
                    function(out, data(seed + rank))
            manager.wait()
            same(torch.cat(outs), torch.cat(wanted))
    lists = [[data(99) for _ in seeds] for _ in peers]
    dist.all_gather_coalesced(lists, [data(seed + rank) for seed in seeds])
    same(torch.cat([outs[1] for outs in lists]), gathered[1])


@job(3)
def test_objects(rank: int, size: int) -> None:
    everyone = [{"rank": peer, "text": "x" * 1000 * peer} for peer in range(size)]
    dist.all_gather_object(found := [None] * size, everyone[rank])
    assert found == everyone
    dist.gather_object(everyone[rank], (found := [None] * size) if rank == 1 else None, 1)
    assert found == everyone
    dist.broadcast_object_list(one := [everyone[rank]], 2)
    assert one == [everyone[2]]
    dist.scatter_object_list(one, everyone if rank == 0 else None, 0)
    assert one == [everyone[rank]]
    if rank == 2:
        dist.send_object_list(everyone, 0)
    if rank == 0:
        assert dist.recv_object_list(found := [None] * size, 2) == 2 and found == everyone


@job(2, 3)
def test_messages(rank: int, size: int) -> None:
    ahead, behind = (rank + 1) % size, (rank - 1) % size
    for form in forms(rank):
        ops = [dist.P2POp(dist.isend, form.tensor(rank), ahead), dist.P2POp(dist.irecv, out := form.blank(), behind)]
        for work in dist.batch_isend_irecv(ops):
            work.wait()
        same(out, form.data(behind))
    sends = [dist.isend(data(rank + tag), ahead, tag=tag) for tag in (1, 2)]
    for tag in 2, 1:
        assert dist.recv(out := data(99), behind, tag=tag) == behind
        same(out, data(behind + tag))
    assert all(work.wait() for work in sends)


@job(2)
def test_a_receive_may_be_longer_and_of_another_type(rank, size):
    for count in 4, 100000:
        if rank:
            dist.send(torch.ones(count), 0)
            continue
        dist.recv(out := torch.full((2 * count,), 7, dtype=torch.int32), 1)
        same(out[:count].view(torch.float32), torch.ones(count))
        assert out[count:].eq(7).all()


@job(1, 2)
def test_a_message_to_oneself(rank, size):
    for rows in 1, 50000:
        out = data(99, rows)
        for work in dist.batch_isend_irecv(
            [dist.P2POp(dist.isend, data(rank, rows), rank), dist.P2POp(dist.irecv, out, rank)]
        ):
            work.wait()
        same(out, data(rank, rows))


@job(3)
def test_messages_from_any_rank(rank: int, size: int) -> None:
    if rank:
        await_event("posted")
        for turn in range(2):
            dist.send(data(10 * turn + rank, 9000), 0, tag=7)
        return
    outs = [LAYOUTS[index](data(99, 9000)) for index in range(4)]
    works = [dist.irecv(out, tag=7) for out in outs[:3]]
    assert not works[0].is_completed()
    announce("posted")
    senders = [dist.recv(outs[3], tag=7)]
    senders[:0] = [work._source_rank() for work in works if work.wait()]
    assert sorted(senders) == [1, 1, 2, 2]
    for index, sender in enumerate(senders):
        same(outs[index], data(10 * senders[:index].count(sender) + sender, 9000))


@job(2)
def test_works_end_with_nobody_waiting(rank: int, size: int) -> None:
    total = data(0, 50000) + data(1, 50000)
    first, second, called = data(rank, 50000), LAYOUTS[1](data(rank, 50000)), threading.Event()
    if rank:
        await_event("started")
    dist.all_reduce(first, async_op=True)
    dist.all_reduce(data(rank, 50000), async_op=True)  # neither the tensor nor the work is kept
    work = dist.all_reduce(second, async_op=True)
    work.get_future().add_done_callback(lambda _: called.set())
    assert rank or not work.is_completed()
    announce("started")
    assert called.wait(30) and work.is_completed()
    for tensor in second, work.result()[0], work.get_future().value()[0]:
        same(tensor, total)
    dist.barrier()
    same(first, total)


@job(2)
def test_callbacks_may_call_and_wait(rank: int, size: int) -> None:
    def again(future: torch.futures.Future[list[Tensor]]) -> Tensor:
        return dist.all_reduce(future.value()[0], async_op=True).get_future().wait()[0]

    if rank:
        await_event("chained")
    future = dist.all_reduce(data(rank), async_op=True).get_future().then(again)
    announce("chained")
    same(future.wait(), 2 * (data(0) + data(1)))


@job(2)
def test_other_threads_run_during_a_wait(rank: int, size: int) -> None:
    """Rank 1 comes only once a thread of rank 0 has seen the call start, which takes the GIL."""

    def release(event: str, before: int) -> None:
        while counter("calls") == before:
            time.sleep(0.01)
        time.sleep(0.1)
        announce(event)

    for async_op in False, True:
        if rank:
            await_event(f"go {async_op}")
        else:
            threading.Thread(target=release, args=(f"go {async_op}", counter("calls"))).start()
        Form(not async_op, torch.float32, 5).call(dist.all_reduce, tensor := data(rank))
        same(tensor, data(0) + data(1))


@job(3)
def test_subgroups(rank: int, size: int) -> None:
    groups = [(members, dist.new_group(members)) for members in ([0, 2], [1, 2], [1], [0, 1, 2])]
    for members, group in groups:
        if rank in members:
            assert dist.get_backend(group) == "tutti"
            dist.all_reduce(tensor := data(rank), group=group)
            same(tensor, summed(map(data, members)))
            dist.broadcast(tensor := data(rank), members[-1], group=group)
            same(tensor, data(members[-1]))
            dist.destroy_process_group(group)
    dist.barrier()


@job(3, joins=False)
def test_joining_again_through_one_store(rank: int, size: int) -> None:
    for turn in range(3):
        time.sleep(0.1 * (rank == turn))
        join(rank, size)
        dist.all_reduce(tensor := data(rank + turn))
        same(tensor, summed(data(peer + turn) for peer in range(size)))
        dist.destroy_process_group()


@job(2)
def test_exit_without_destroying_the_group(rank: int, size: int) -> None:
    if rank:
        time.sleep(1.5)
    work = dist.broadcast(tensor := data(rank), 0, async_op=True)
    if rank:
        work.wait()
        same(tensor, data(0))
    sys.exit(0)


@job(2)
def test_own_memory_is_not_copied(rank: int, size: int) -> None:
    def copied(tensor: Tensor) -> int:
        before = counter("bytes_copied")
        dist.all_reduce(tensor.copy_(data(rank, 200000)))
        same(tensor, data(0, 200000) + data(1, 200000))
        return counter("bytes_copied") - before

    assert copied(torch.empty(200000, 5)) > 0
    assert copied(tutti_torch.empty(200000, 5)) == 0


@job(1, joins=False)
def test_own_memory_lasts_as_long_as_its_tensors(rank: int, size: int) -> None:
    def mapped(address: int) -> bool:
        with open("/proc/self/maps") as maps:
            return any(line.startswith(f"{address:x}-") and "tutti" in line for line in maps)

    tensor = tutti_torch.empty((1000, 3), dtype=torch.bfloat16)
    assert tensor.shape == (1000, 3) and tensor.dtype == torch.bfloat16 and tensor.is_contiguous()
    address, row = tensor.data_ptr(), tensor[5]
    del tensor
    assert mapped(address)
    del row
    assert not mapped(address)
