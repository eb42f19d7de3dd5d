"""Trains on 4 ranks, goes on when one is killed, and takes in a replacement, with no restart and no checkpoint.

    python examples/elastic_training.py [--seed N]

This script is its own launcher, because torchrun would end the survivors. The seed chooses the victim and the moment.
"""

import argparse
import hashlib
import multiprocessing
import os
import random
import secrets
import signal
import socket
import sys
import threading
import time

import torch
import torch._dynamo  # optimizers import it, and so every rank would
import torch.distributed as dist
import tutti_torch
from torch import nn

RANKS, STEPS = 4, 60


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
        samples = torch.Generator().manual_seed(self.step * RANKS + dist.get_rank())
        inputs = torch.randn(64, 32, generator=samples)
        self.optimizer.zero_grad()
        nn.functional.mse_loss(model(inputs), self.teacher(inputs).detach()).backward()
        self.optimizer.step()
        self.step += 1

    def fingerprint(self) -> str:
        moments = [tensor for state in self.optimizer.state.values() for tensor in state.values()]
        values = [tensor.tolist() for tensor in [*self.network.parameters(), *moments]]
        return hashlib.sha256(repr(values).encode()).hexdigest()[:16]


def say(text: str) -> None:
    os.write(sys.stdout.fileno(), f"{time.monotonic():.3f} rank {dist.get_rank()}: {text}\n".encode())


def die() -> None:
    say("is killed")
    os.kill(os.getpid(), signal.SIGKILL)


def train(door: str, doom: tuple[int, float] | None) -> None:
    """`doom` is the step in which this rank dies, and the seconds into it."""
    replica, model = Replica(), None
    while model is None or replica.step < STEPS or dist.get_world_size() < RANKS:
        try:
            if model is None:
                replica.catch_up()
                model = nn.parallel.DistributedDataParallel(replica.network)
                replica.train_one_step(model)
                say(f"trains with {dist.get_world_size()} ranks, at step {replica.step}")
            if doom and replica.step == doom[0]:
                threading.Timer(doom[1], die).start()
            replica.train_one_step(model)
            missing = RANKS - dist.get_world_size()
            if missing and replica.step % 10 == 0 and tutti_torch.admit(door, missing):
                model = None
            elif replica.step >= STEPS and doom:
                threading.Event().wait()
        except RuntimeError as error:  # a backward pass raises no more specific kind
            if "tutti:" not in str(error):
                raise
            say(str(error).splitlines()[0])
            model = None
            tutti_torch.recover()
    say(f"ends at step {replica.step} with the state {replica.fingerprint()}")
    dist.destroy_process_group()


def founder(rank: int, store: str, door: str, doom: tuple[int, float] | None) -> None:
    dist.init_process_group("tutti", init_method=f"tcp://{store}", rank=rank, world_size=RANKS)
    train(door, doom)


def replacement(door: str) -> None:
    tutti_torch.join(door)
    train(door, None)


def free_addresses(count: int) -> list[str]:
    listeners = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    addresses = [f"127.0.0.1:{listener.getsockname()[1]}" for listener in listeners]
    for listener in listeners:
        listener.close()
    return addresses


def main(seed: int) -> int:
    chance = random.Random(seed)
    victim, doom = chance.randrange(RANKS), (chance.randrange(5, STEPS // 2), chance.uniform(0, 0.005))
    os.environ["TUTTI_SECRET"] = secrets.token_hex()
    torch.set_num_threads(1)
    store, door = free_addresses(2)
    process = multiprocessing.get_context("fork").Process
    ranks = [
        process(target=founder, args=(rank, store, door, doom if rank == victim else None), daemon=True)
        for rank in range(RANKS)
    ]
    for rank in ranks:
        rank.start()
    ranks[victim].join()
    ranks[victim] = process(target=replacement, args=(door,), daemon=True)
    ranks[victim].start()
    for rank in ranks:
        rank.join()
    return any(rank.exitcode for rank in ranks)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Trains through the loss and the replacement of a rank.")
    parser.add_argument("--seed", type=int, default=0)
    sys.exit(main(parser.parse_args().seed))
