"""Times all_reduce of CUDA tensors in Tutti and in Gloo, beside what the link between host and GPU allows.

    GLOO_SOCKET_IFNAME=lo torchrun --standalone --nproc-per-node 2 bench/torch_cuda.py

The method is that of torch_gloo.py. The link's time is that of copying the tensor to pinned memory while another is
copied from it, on all ranks at once. The status is 1 if a target is missed.
"""

import os
import sys
import time
from collections.abc import Callable

import torch
import torch.distributed as dist
from torch_gloo import KIB, MIB, Trial, medians

TIMES_GLOO, SHARE_OF_LINK = 2, 0.8  # from 1 MiB, and at the largest size
SIZES = [KIB, 64 * KIB, MIB, 16 * MIB, 256 * MIB]


def timed(work: Callable[[], object]) -> float:
    torch.cuda.synchronize()
    dist.barrier()
    start = time.perf_counter()
    work()
    torch.cuda.synchronize()
    return time.perf_counter() - start


def allreduce_trial(group: dist.ProcessGroup, size: int) -> Trial:
    tensor = torch.empty(size // 4, device="cuda")

    def trial() -> float:
        tensor.fill_(1)
        seconds = timed(lambda: dist.all_reduce(tensor, group=group))
        assert bool((tensor == dist.get_world_size()).all())
        return seconds

    return trial


def link_trial(size: int) -> Trial:
    device = torch.empty(2, size, dtype=torch.uint8, device="cuda")
    pinned = torch.empty(2, size, dtype=torch.uint8, pin_memory=True)
    copies = [(torch.cuda.Stream(), pinned[0], device[0]), (torch.cuda.Stream(), device[1], pinned[1])]

    def copy_both_ways() -> None:
        for stream, target, source in copies:
            with torch.cuda.stream(stream):
                target.copy_(source, non_blocking=True)

    return lambda: timed(copy_both_ways)


def main() -> int:
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    dist.init_process_group("tutti")
    groups = [dist.new_group(backend=backend) for backend in ("gloo", "gloo", "tutti")]
    lines = [f"{torch.cuda.get_device_name()}, {dist.get_world_size()} ranks, {torch.cuda.device_count()} GPUs\n"]
    lines.append(
        "| KiB | Gloo, µs | Gloo again | Tutti | Times Gloo | Share of the link | Targets |\n" + "|---" * 7 + "|"
    )
    all_met = True
    for size in SIZES:
        trials = [*(allreduce_trial(group, size) for group in groups), link_trial(size)]
        gloo, again, tutti, link = medians(trials, 27 if size > MIB else 360)
        met = (size < MIB or gloo / tutti >= TIMES_GLOO) and (size < SIZES[-1] or link / tutti >= SHARE_OF_LINK)
        all_met &= met
        times = " | ".join(f"{seconds * 1e6:,.0f}" for seconds in (gloo, again, tutti))
        verdict = "" if size < MIB else "met" if met else "MISSED"
        lines.append(f"| {size // KIB:,} | {times} | {gloo / tutti:.2f} | {link / tutti:.0%} | {verdict} |")
    if dist.get_rank() == 0:
        print("\n".join(lines))
    dist.destroy_process_group()
    return 0 if all_met else 1


if __name__ == "__main__":
    sys.exit(main())
