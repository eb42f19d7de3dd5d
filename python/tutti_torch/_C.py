"""Stands for the extension that was built for this PyTorch, whose C++ interface changes with each release."""

import importlib.util
import sys

import torch
import tutti  # which loads the library

_release = torch.__version__.split(".")[:2]
_name = f"{__name__}_{'_'.join(_release)}"
if not importlib.util.find_spec(_name):
    raise ImportError(
        f"Tutti's backend is not installed for PyTorch {torch.__version__}; install the wheel of "
        f"tutti-torch-{'.'.join(_release)}=={tutti.__version__}, or build it from Tutti's source with "
        "pip install --no-build-isolation. It needs PyTorch 2.10 or later"
    )
sys.modules[__name__] = importlib.import_module(_name)
