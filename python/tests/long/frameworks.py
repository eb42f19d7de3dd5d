"""Training frameworks reach Gloo's weights on Tutti, both by name and through TUTTI_REPLACE_GLOO."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "RAY_USAGE_STATS_ENABLED": "0"}
OFFLINE |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}  # on any system, Ray then stays on the loopback address
TORCHRUN = ["-m", "torch.distributed.run", "--master-addr", "127.0.0.1", "--nproc-per-node", "2"]


@pytest.mark.parametrize("framework", ["accelerate", "trainer", "lightning", "ray"])
def test_the_weights_are_gloos(framework, tmp_path):
    def train(backend, **environment):
        launcher = TORCHRUN if framework in ("accelerate", "trainer") else []
        program = [Path(__file__).with_name("train_with.py"), framework, backend, file := tmp_path / "weights"]
        file.unlink(missing_ok=True)
        command = ["timeout", "-k", "10", "300", sys.executable, *launcher, *program]
        subprocess.run(command, env=os.environ | OFFLINE | environment, cwd=tmp_path, check=True)
        return torch.load(file)

    wanted, calls = train("default")
    assert not calls
    for weights, calls in train("default", TUTTI_REPLACE_GLOO="1"), train("tutti"):
        assert calls and torch.equal(weights, wanted)  # a sum of two has one value
