"""Trains a small network with DistributedDataParallel on Tutti.

    torchrun --standalone --nproc-per-node 2 examples/train_ddp.py

Each bucket of gradients is summed by Tutti's progress thread while the backward pass works on earlier layers.
"""

import argparse

import torch
import torch.distributed as dist
from torch import nn


def train(steps: int, group: dist.ProcessGroup | None = None) -> list[float]:
    """Learns a random function from a different sample on each rank. Gives each step's loss, averaged over ranks."""
    torch.manual_seed(0)
    teacher = nn.Sequential(nn.Linear(32, 8), nn.Tanh())
    student = nn.Sequential(nn.Linear(32, 256), nn.Tanh(), nn.Linear(256, 256), nn.Tanh(), nn.Linear(256, 8))
    # The default bucket would hold the whole of so small a network, and leave nothing to overlap.
    model = nn.parallel.DistributedDataParallel(student, process_group=group, bucket_cap_mb=0.1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    samples = torch.Generator().manual_seed(1 + dist.get_rank(group))

    losses = []
    for _ in range(steps):
        inputs = torch.randn(64, 32, generator=samples)
        loss = nn.functional.mse_loss(model(inputs), teacher(inputs).detach())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        total = loss.detach()
        dist.all_reduce(total, group=group)
        losses.append(total.item() / dist.get_world_size(group))
    return losses


def main() -> None:
    parser = argparse.ArgumentParser(description="Trains a small network with DistributedDataParallel.")
    parser.add_argument("--backend", default="tutti")
    parser.add_argument("--steps", type=int, default=100)
    options = parser.parse_args()

    dist.init_process_group(options.backend)
    for step, loss in enumerate(train(options.steps), 1):
        if dist.get_rank() == 0 and (step == 1 or step % 10 == 0):
            print(f"step {step}: loss {loss:.6f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
