"""Builds tutti_torch, with the library inside it. The rules are in python/Makefile.inc."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import torch
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from torch.utils import cpp_extension

ROOT = Path(__file__).resolve().parent
TORCH_RELEASE = ".".join(torch.__version__.split(".")[:2])


def version() -> str:
    return re.findall(r"AC_INIT\(\[Tutti\], \[(.*?)\]", (ROOT / "configure.ac").read_text())[0]


def not_sources(folder: str, names: list[str]) -> list[str]:
    """Hidden files, build folders, environments, and what a build in the tree itself leaves."""
    products = shutil.ignore_patterns(".*", "autom4te.cache", "config.status", "config.h", "*.o", "*.lo", "*.la")
    marks = ("config.status", "pyvenv.cfg", "conda-meta")
    return [*products(folder, names), *(name for name in names if any(Path(folder, name, m).exists() for m in marks))]


def torch_flags() -> list[str]:
    includes = [*cpp_extension.include_paths(), sysconfig.get_path("include")]
    preprocessor = [f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}", "-DNDEBUG"]
    preprocessor += [f"-isystem{path}" for path in includes]
    # conda keeps some of the headers in its own prefix, which PyTorch overlooks from inside a virtual environment.
    preprocessor += [f"-idirafter{sys.base_prefix}/include{part}" for part in ("", "/torch/csrc/api/include")]
    # No run path: tutti_torch imports torch first, which loads these.
    libraries = [
        str(Path(torch.__file__).parent / f"lib/lib{name}.so") for name in ("c10", "torch_cpu", "torch_python")
    ]
    return [f"TORCH_CPPFLAGS={shlex.join(preprocessor)}", f"TORCH_LIBS={shlex.join(libraries)}"]


class BuildWithMake(build_ext):
    """Works in a copy, so that the checkout and its builds stay as they are. configure reads CXX and CXXFLAGS."""

    def build_extension(self, ext: Extension) -> None:
        with tempfile.TemporaryDirectory(prefix="tutti-") as scratch:
            tree = Path(scratch, "tutti")
            shutil.copytree(ROOT, tree, ignore=not_sources, symlinks=True)
            build = tree / "build"
            build.mkdir(exist_ok=True)
            environment = {"CXXFLAGS": "-O2", **os.environ}
            for command in (
                ["autoreconf", "--install", ".."],
                ["../configure", "--quiet", "--enable-unity", "--disable-static", "--without-mpi"],
                ["make", f"-j{min(len(os.sched_getaffinity(0)), 5)}", "tutti_torch.so", *torch_flags()],
            ):
                subprocess.run(command, cwd=build, env=environment, check=True)
            target = Path(self.get_ext_fullpath(ext.name))
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(build / "tutti_torch.so", target)
            target.with_name("_built.py").write_text(f'TORCH_RELEASE = "{TORCH_RELEASE}"\n')


with tempfile.TemporaryDirectory(prefix="tutti-") as products:
    setup(
        version=version(),
        install_requires=[f"torch=={TORCH_RELEASE}.*"],
        ext_modules=[Extension("tutti_torch._C", sources=[])],
        cmdclass={"build_ext": BuildWithMake},
        options={"build": {"build_base": products}},
    )
