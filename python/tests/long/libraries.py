"""JAX and LightGBM give the results on Tutti that they give on their own."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

HERE = Path(__file__).parent


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def launch(size, *arguments, **environment):
    command = ["timeout", "-k", "10", "300", sys.executable, "-m", "tutti", "-n", str(size), *arguments]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)


def run_jax(folder, on_tutti, *arguments, size=4, **environment):
    if on_tutti:
        library = subprocess.check_output([sys.executable, "-m", "tutti.jax"], text=True, timeout=60)
        environment["MPITRAMPOLINE_LIB"] = library.strip()
    folder.mkdir(exist_ok=True)
    place = f"127.0.0.1:{free_port()}"
    return launch(size, HERE / "jax_program.py", folder, *arguments, COORDINATOR=place, **environment)


def test_jax_gives_gloos_results(tmp_path):
    for name in "gloo", "tutti":
        result = run_jax(tmp_path / name, name == "tutti")
        assert result.returncode == 0, result.stderr
    for rank in range(4):
        gloo, ours = (np.load(tmp_path / name / f"{rank}.npz") for name in ("gloo", "tutti"))
        assert ours["sent"] > 1 << 20 and gloo["sent"] == 0
        for name in set(gloo) - {"sent"}:
            assert_array_equal(ours[name], gloo[name], name)


@pytest.mark.parametrize("case, words", [("submesh", "needs them all"), ("groups", "new to all processes or to none")])
def test_jax_refuses_groups_that_its_mpi_path_would_mix_up(tmp_path, case, words):
    result = run_jax(tmp_path, True, case)
    assert result.returncode != 0 and words in result.stderr, result.stderr


def test_jax_can_be_imported_after_tutti():
    subprocess.run([sys.executable, "-c", "import tutti, jax"], check=True, timeout=120)


def test_jax_stays_on_gloo_with_several_devices_in_a_process(tmp_path):
    result = run_jax(tmp_path, True, size=2, JAX_NUM_CPU_DEVICES="2")
    assert result.returncode == 0 and "JAX stays on Gloo" in result.stderr, result.stderr


def test_jax_names_a_rank_that_dies(tmp_path):
    errors = run_jax(tmp_path, True, "die").stderr
    assert "MPI error: tutti:" in errors and "rank 1 (" in errors, errors


def test_lightgbm_predicts_as_on_its_own_sockets(tmp_path):
    example = HERE.parents[2] / "examples/train_lightgbm.py"
    machines = ",".join(f"127.0.0.1:{free_port()}" for _ in range(3))
    for name, options in ("sockets", ["--machines", machines]), ("tutti", []), ("alone", []):
        result = launch(1 if name == "alone" else 3, example, "--predictions", tmp_path / f"{name}.npy", *options)
        assert result.returncode == 0, result.stderr
    sockets, ours, alone = (np.load(tmp_path / f"{name}.npy") for name in ("sockets", "tutti", "alone"))
    assert_array_equal(ours, sockets)
    assert not np.allclose(ours, alone)
