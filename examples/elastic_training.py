"""Trains through the loss of a rank and takes in a replacement, with no restart.

    python examples/elastic_training.py [--seed N]

starts 4 ranks on this host, and kills one. It is its own launcher, because torchrun would end the survivors. The seed
chooses the victim and the moment.

    python examples/elastic_training.py --hosts node0,node1,node2 --rank N [--checkpoints FOLDER]

is one rank of a job across hosts. A short outage only pauses it. After a long one the majority trains on and writes
the checkpoints, and a host that was cut off joins again by itself.
"""

import argparse
import hashlib
import multiprocessing
import os
import random
import signal
import socket
import sys
import threading
import time
from dataclasses import dataclass
from pathlib import Path

import torch
import torch._dynamo  # optimizers import it, and so every rank would
import torch.distributed as dist
import tutti_torch
from torch import nn

STEPS = 60


@dataclass
class Job:
    ranks: int
    store: str  # host:port of PyTorch's store, which only the start needs
    place: str  # where newcomers find the job: host:port, for each of its hosts
    checkpoints: Path | None = None
    step_seconds: float = 0  # stands for a real model's work


class Replica:
    def __init__(self) -> None:
        torch.manual_seed(0)
        self.teacher = nn.Sequential(nn.Linear(32, 8), nn.Tanh())
        self.network = nn.Sequential(nn.Linear(32, 128), nn.Tanh(), nn.Linear(128, 8))
        self.optimizer = torch.optim.Adam(self.network.parameters(), lr=0.01)
        self.step = 0

    def catch_up(self) -> None:
        """Takes the state of the rank that is furthest on: a step may have failed on some ranks only."""
        steps = [0] * dist.get_world_size()
        dist.all_gather_object(steps, self.step)
        state = [self.step, self.network.state_dict(), self.optimizer.state_dict()]
        dist.broadcast_object_list(state, steps.index(max(steps)))
        self.step = state[0]
        self.network.load_state_dict(state[1])
        self.optimizer.load_state_dict(state[2])

    def train_one_step(self, model: nn.Module) -> None:
        samples = torch.Generator().manual_seed(self.step << 20 | dist.get_rank())
        inputs = torch.randn(64, 32, generator=samples)
        self.optimizer.zero_grad()
        nn.functional.mse_loss(model(inputs), self.teacher(inputs).detach()).backward()
        self.optimizer.step()
        self.step += 1

    def save(self, folder: Path) -> None:
        """Once every rank has this step, no survivor will take it again, and so no other state gets its name."""
        dist.barrier()
        if dist.get_rank() == 0:
            torch.save([self.network.state_dict(), self.optimizer.state_dict()], folder / f"step-{self.step}.pt")
            say(f"saves step {self.step} with the state {self.fingerprint()}")

    def fingerprint(self) -> str:
        moments = [tensor for state in self.optimizer.state.values() for tensor in state.values()]
        values = [tensor.tolist() for tensor in [*self.network.parameters(), *moments]]
        return hashlib.sha256(repr(values).encode()).hexdigest()[:16]


def say(text: str) -> None:
    os.write(sys.stdout.fileno(), f"{time.monotonic():.3f} rank {dist.get_rank()}: {text}\n".encode())


def die() -> None:
    say("is killed")
    os.kill(os.getpid(), signal.SIGKILL)


def train(job: Job, doom: tuple[int, float] | None = None) -> None:
    """`doom` is the step in which this rank dies, and the seconds into it."""
    replica, model = Replica(), None
    while model is None or replica.step < STEPS or dist.get_world_size() < job.ranks:
        try:
            if model is None:
                replica.catch_up()
                model = nn.parallel.DistributedDataParallel(replica.network)
                replica.train_one_step(model)
                say(f"trains with {dist.get_world_size()} ranks, at step {replica.step}")
            if doom and replica.step == doom[0]:
                threading.Timer(doom[1], die).start()
            replica.train_one_step(model)
            time.sleep(job.step_seconds)
            if job.checkpoints and replica.step % 10 == 0:
                replica.save(job.checkpoints)
            missing = job.ranks - dist.get_world_size()
            if missing and replica.step % 10 == 0 and tutti_torch.admit(job.place, missing):
                model = None
            elif replica.step >= STEPS and doom:
                threading.Event().wait()
        except RuntimeError as error:  # a backward pass raises no more specific kind
            if "tutti:" not in str(error):
                raise
            say(str(error).splitlines()[0])
            model = None
            tutti_torch.recover(rejoin=job.place)
    say(f"ends at step {replica.step} with the state {replica.fingerprint()}")
    dist.destroy_process_group()


def founder(job: Job, rank: int, doom: tuple[int, float] | None = None) -> None:
    dist.init_process_group("tutti", init_method=f"tcp://{job.store}", rank=rank, world_size=job.ranks)
    train(job, doom)


def replacement(job: Job) -> None:
    tutti_torch.join(job.place)
    train(job)


def job_across(hosts: list[str], checkpoints: Path | None) -> Job:
    return Job(len(hosts), f"{hosts[0]}:29500", ",".join(f"{host}:29501" for host in hosts), checkpoints, 0.05)


def free_addresses(count: int) -> list[str]:
    listeners = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    addresses = [f"127.0.0.1:{listener.getsockname()[1]}" for listener in listeners]
    for listener in listeners:
        listener.close()
    return addresses


def main(seed: int) -> int:
    store, place = free_addresses(2)
    chance, job = random.Random(seed), Job(4, store, place)
    victim, doom = chance.randrange(job.ranks), (chance.randrange(5, STEPS // 2), chance.uniform(0, 0.005))
    torch.set_num_threads(1)
    process = multiprocessing.get_context("fork").Process
    ranks = [
        process(target=founder, args=(job, rank, doom if rank == victim else None), daemon=True)
        for rank in range(job.ranks)
    ]
    for rank in ranks:
        rank.start()
    ranks[victim].join()
    ranks[victim] = process(target=replacement, args=(job,), daemon=True)
    ranks[victim].start()
    for rank in ranks:
        rank.join()
    return any(rank.exitcode for rank in ranks)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Trains through the loss and the replacement of a rank.")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--hosts", help="one for each rank, with commas")
    parser.add_argument("--rank", type=int)
    parser.add_argument("--checkpoints", type=Path, metavar="FOLDER")
    options = parser.parse_args()
    if not options.hosts:
        sys.exit(main(options.seed))
    hosts = options.hosts.split(",")
    if options.rank not in range(len(hosts)):
        parser.error(f"--hosts needs a --rank from 0 to {len(hosts) - 1}")
    if options.checkpoints:
        options.checkpoints.mkdir(parents=True, exist_ok=True)
    founder(job_across(hosts, options.checkpoints), options.rank)
