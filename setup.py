"""Builds the Python packages, with the library inside them. The rules are in python/Makefile.inc.

By default that is tutti-collectives, with the PyTorch backend's extension if a PyTorch can be imported. Otherwise:

    TUTTI_WHEEL=core    tutti-collectives alone, for every Python
    TUTTI_WHEEL=torch   that extension alone, as tutti-torch-RELEASE
    TUTTI_BUILD=FOLDER  use this configured build, in place of a new one
"""

import importlib.util
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

ROOT = Path(__file__).resolve().parent
VERSION = re.findall(r"AC_INIT\(\[Tutti\], \[(.*?)\]", (ROOT / "configure.ac").read_text())[0]
WHEEL = os.environ.get("TUTTI_WHEEL", "")


def torch_release() -> str | None:
    """That for which the extension is to be built."""
    if WHEEL == "core" or not importlib.util.find_spec("torch"):
        return None
    os.environ["TORCH_DEVICE_BACKEND_AUTOLOAD"] = "0"
    import torch

    major, minor = map(int, torch.__version__.split(".")[:2])
    return f"{major}.{minor}" if (major, minor) >= (2, 10) else None


def not_sources(folder: str, names: list[str]) -> list[str]:
    """Hidden files, build folders, environments, and what a build in the tree itself leaves."""
    products = shutil.ignore_patterns(".*", "autom4te.cache", "config.status", "config.h", "*.o", "*.lo", "*.la")
    marks = ("config.status", "pyvenv.cfg", "conda-meta")
    return [*products(folder, names), *(name for name in names if any(Path(folder, name, m).exists() for m in marks))]


def new_build(scratch: Path) -> Path:
    """In a copy, so that the checkout and its builds stay as they are. configure reads CXX and CXXFLAGS."""
    shutil.copytree(ROOT, scratch / "tutti", ignore=not_sources, symlinks=True)
    (build := scratch / "tutti/build").mkdir(exist_ok=True)
    for command in (["autoreconf", "--install", ".."], ["../configure", "-q", "--disable-static", "--without-mpi"]):
        subprocess.run(command, cwd=build, env={"CXXFLAGS": "-O2", **os.environ}, check=True)
    return build


def make(build: Path, target: Path, preprocessor: list[str], *variables: str) -> Path:
    flags = shlex.join([*preprocessor, "-DNDEBUG", f"-isystem{sysconfig.get_path('include')}"])
    jobs = f"-j{min(len(os.sched_getaffinity(0)), 5)}"
    command = ["make", "-s", jobs, str(target), f"PYTHON_OUT={target.parent}", f"PYTHON_CPPFLAGS={flags}", *variables]
    subprocess.run(command, cwd=build, check=True)
    return target


def make_backend(build: Path, target: Path, module: str) -> Path:
    import torch
    from torch.utils import cpp_extension

    flags = [f"-DTUTTI_MODULE={module}", f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}"]
    flags += [f"-isystem{path}" for path in cpp_extension.include_paths()]
    # conda keeps some of the headers in its own prefix, which PyTorch overlooks from inside a virtual environment.
    flags += [f"-idirafter{sys.base_prefix}/include{part}" for part in ("", "/torch/csrc/api/include")]
    libraries = [f"{Path(torch.__file__).parent}/lib/lib{name}.so" for name in ("c10", "torch_cpu", "torch_python")]
    return make(build, target, flags, f"TORCH_LIBS={shlex.join(libraries)}")


class BuildWithMake(build_ext):
    def build_extensions(self) -> None:
        with tempfile.TemporaryDirectory(prefix="tutti-") as name:
            scratch = Path(name)
            build = Path(given) if (given := os.environ.get("TUTTI_BUILD")) else new_build(scratch)
            for extension in self.extensions:
                target = Path(self.get_ext_fullpath(extension.name))
                target.parent.mkdir(parents=True, exist_ok=True)
                if extension.name != "tutti._native":
                    shutil.copy(make_backend(build, scratch / "extension.so", extension.name.split(".")[1]), target)
                    continue
                shutil.copy(make(build, scratch / "native.so", []), target)
                shutil.copy(make(build, scratch / "xla.so", []), target.with_name("libtutti-xla.so"))
                # Under its soname, so that whatever else in the process needs the library gets this copy.
                library = "libtutti.so.0"
                subprocess.run(["strip", "-S", "-o", target.with_name(library), build / ".libs" / library], check=True)


def distribution() -> dict[str, Any]:
    release = torch_release()
    if WHEEL not in ("", "core", "torch") or (WHEEL == "torch" and not release):
        sys.exit(f"TUTTI_WHEEL is {WHEEL}; it must be core, or torch where PyTorch 2.10 or later can be imported")
    backend = [Extension(f"tutti_torch._C_{release.replace('.', '_')}", [])] if release else []
    if WHEEL == "torch":
        return {
            "name": f"tutti-torch-{release}",
            "description": f"The extension of Tutti's torch.distributed backend, for PyTorch {release}",
            "install_requires": [f"tutti-collectives=={VERSION}", f"torch=={release}.*"],
            "packages": [],
            "ext_modules": backend,
        }
    torch_entry = ["tutti = _tutti_torch_entry:register"]
    return {
        "name": "tutti-collectives",
        "description": "Collective communication over RDMA, shared memory and TCP, for NumPy, PyTorch and JAX",
        "packages": ["tutti", "tutti_torch"],
        "py_modules": ["_tutti_jax_entry", "_tutti_torch_entry"],
        "package_dir": {"": "python"},
        "ext_modules": [Extension("tutti._native", [], py_limited_api=True), *backend],
        "entry_points": {
            "torch.backends": torch_entry,
            "torch.distributed.backends": torch_entry,
            "jax_plugins": ["tutti = _tutti_jax_entry"],
        },
    }


with tempfile.TemporaryDirectory(prefix="tutti-") as products:
    details = distribution()
    for_every_python = all(extension.py_limited_api for extension in details["ext_modules"])
    setup(
        **details,
        version=VERSION,
        license="Apache-2.0",
        python_requires=">=3.11",
        cmdclass={"build_ext": BuildWithMake},
        options={"build": {"build_base": products}, "bdist_wheel": {"py_limited_api": for_every_python and "cp311"}},
    )
