"""Trains LightGBM on every rank's data, with Tutti as its network.

    python -m tutti -n 3 examples/train_lightgbm.py

LightGBM takes two functions in place of its sockets: an allgather, and a reduce-scatter with a reducer of its own.
"""

import argparse
import ctypes
import functools
import os
import traceback
from collections.abc import Callable
from ctypes import CFUNCTYPE, POINTER, c_int, c_int32, c_void_p
from typing import Any

import lightgbm
import numpy as np
import tutti

Sizes = POINTER(c_int32)
Reducer = CFUNCTYPE(None, c_void_p, c_void_p, c_int, c_int32)
Allgather = CFUNCTYPE(None, c_void_p, c_int32, Sizes, Sizes, c_int, c_void_p, c_int32)
ReduceScatter = CFUNCTYPE(None, c_void_p, c_int32, c_int, Sizes, Sizes, c_int, c_void_p, c_int32, POINTER(Reducer))


def bytes_at(address: int, size: int) -> np.ndarray:
    return np.frombuffer((ctypes.c_uint8 * size).from_address(address), np.uint8)


def or_exit(function: Callable[..., None]) -> Callable[..., None]:
    """LightGBM cannot be told of a failure, and would train on whatever its buffer holds."""

    @functools.wraps(function)
    def call(*arguments: Any) -> None:
        try:
            function(*arguments)
        except BaseException:
            traceback.print_exc()
            os._exit(1)

    return call


def connect(comm: tutti.Communicator) -> object:
    """For the thread that calls it, and for as long as the result is kept."""

    @Allgather
    @or_exit
    def allgather(data: int, size: int, _starts: Any, lengths: Any, ranks: int, out: int, _room: int) -> None:
        counts = lengths[:ranks]
        comm.allgather(bytes_at(data, size).copy(), bytes_at(out, sum(counts)), counts=counts)  # they may overlap

    @ReduceScatter
    @or_exit
    def reduce_scatter(
        data: int, _size: int, element: int, _starts: Any, lengths: Any, ranks: int, out: int, _room: int, reducer: Any
    ) -> None:
        counts, own = lengths[:ranks], lengths[comm.rank]
        parts = np.empty((ranks, own), np.uint8)
        comm.alltoall(bytes_at(data, sum(counts)), parts, counts=counts, out_counts=[own] * ranks)
        for part in parts[1:]:
            reducer[0](part.ctypes.data, parts.ctypes.data, element, own)
        bytes_at(out, own)[:] = parts[0]

    if lightgbm.basic._LIB.LGBM_NetworkInitWithFunctions(comm.size, comm.rank, reduce_scatter, allgather):
        raise RuntimeError("LightGBM refused the functions")
    return reduce_scatter, allgather


def samples(seed: int) -> tuple[np.ndarray, np.ndarray]:
    features = np.random.default_rng(seed).normal(size=(5000, 20))
    return features, np.sin(features[:, 0]) + features[:, 1] * features[:, 2]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--predictions", metavar="FILE", help="save them here")
    parser.add_argument("--machines", metavar="HOST:PORT,...", help="use LightGBM's own sockets, to compare")
    options = parser.parse_args()

    comm = tutti.init()
    parameters: dict[str, Any] = {"tree_learner": "data", "num_machines": comm.size, "pre_partition": True}
    parameters |= {"objective": "regression", "deterministic": True, "force_col_wise": True, "verbosity": -1}
    if options.machines:
        port = options.machines.split(",")[comm.rank].rpartition(":")[2]
        parameters |= {"machines": options.machines, "local_listen_port": int(port)}
    else:
        _functions = connect(comm)
    model = lightgbm.train(parameters, lightgbm.Dataset(*samples(comm.rank)), num_boost_round=50)

    if comm.rank == 0:
        features, labels = samples(comm.size)
        predictions = np.asarray(model.predict(features))
        print(f"the mean squared error on new data is {np.mean((predictions - labels) ** 2):.4f}")
        if options.predictions:
            np.save(options.predictions, predictions)


if __name__ == "__main__":
    main()
