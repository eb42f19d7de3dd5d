"""The entry point through which JAX finds Tutti. Every JAX program runs it, so it loads nothing unless asked to."""

import os


def initialize() -> None:
    if os.path.basename(os.environ.get("MPITRAMPOLINE_LIB", "")) == "libtutti-xla.so":
        from tutti import jax

        jax.register()
