"""Times JAX's collectives between processes on Tutti and on Gloo.

    python bench/jax_gloo.py [--ranks 2] [--rounds 5]

A process has only one kind, so whole jobs take turns. Each figure is the median over the rounds, in microseconds.
"""

import argparse
import json
import os
import socket
import statistics
import subprocess
import sys
import time

from tutti.jax import LIBRARY

SIZES = [1 << 10, 1 << 20, 16 << 20]  # bytes of each rank's input


def be_rank(coordinator: str) -> None:
    import jax
    import numpy as np
    from jax import lax

    size, rank = int(os.environ["WORLD_SIZE"]), int(os.environ["RANK"])
    jax.distributed.initialize(
        coordinator, size, rank, cluster_detection_method="deactivate", coordinator_bind_address=coordinator
    )
    mesh, parts = jax.sharding.Mesh(np.array(jax.devices()), ("x",)), jax.sharding.PartitionSpec("x")
    calls = {
        "psum": lambda part: lax.psum(part, "x"),
        "all_gather": lambda part: lax.all_gather(part, "x", tiled=True),
        "psum_scatter": lambda part: lax.psum_scatter(part, "x", tiled=True),
        "all_to_all": lambda part: lax.all_to_all(part, "x", 0, 0, tiled=True),
    }
    medians = {}
    for name, call in calls.items():
        run = jax.jit(jax.shard_map(call, mesh=mesh, in_specs=parts, out_specs=parts))
        for part in SIZES:
            own = np.ones(part // 4 // size * size, np.float32)
            data = jax.make_array_from_process_local_data(jax.sharding.NamedSharding(mesh, parts), own)
            seconds = []
            for _ in range(21 if part > 1 << 20 else 101):
                start = time.perf_counter()
                run(data).block_until_ready()
                seconds.append(time.perf_counter() - start)
            medians[f"{name}, {part >> 10} KiB"] = statistics.median(seconds) * 1e6
    if rank == 0:
        print(f"\n{json.dumps(medians)}")


def job(ranks: int, on_tutti: bool) -> dict[str, float]:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        coordinator = f"127.0.0.1:{probe.getsockname()[1]}"
    environment = {name: value for name, value in os.environ.items() if name != "MPITRAMPOLINE_LIB"}
    environment |= {"MPITRAMPOLINE_LIB": str(LIBRARY)} if on_tutti else {}
    command = [
        "timeout",
        "600",
        sys.executable,
        "-m",
        "tutti",
        "-n",
        str(ranks),
        __file__,
        "--coordinator",
        coordinator,
    ]
    output = subprocess.check_output(command, env=environment, text=True)
    return json.loads(next(line for line in output.splitlines() if line.startswith("{")))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--coordinator", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.coordinator:
        return be_rank(options.coordinator)
    rounds = [(job(options.ranks, False), job(options.ranks, True)) for _ in range(options.rounds)]
    print(f"{'':26} {'Gloo':>9} {'Tutti':>9} {'ratio':>6}")
    for name in rounds[0][0]:
        gloo, ours = (statistics.median(pair[side][name] for pair in rounds) for side in (0, 1))
        print(f"{name:26} {gloo:9.0f} {ours:9.0f} {gloo / ours:6.1f}")


if __name__ == "__main__":
    main()
