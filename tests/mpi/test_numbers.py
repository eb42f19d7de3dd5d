"""Unusual floats and huge datatypes give what they give without the preload."""

import re

import pytest

CAPPED = "prlimit", f"--data={3 << 30}"


def numbers(mpi):
    return mpi.program("numbers.c", "-frounding-math", "-lm")


def test_every_mpi_keeps_its_arithmetic(mpi):
    output = mpi.preloaded(numbers(mpi), "missing_value", "location_of_zeros", "rounding", "infinities")
    assert re.search(r"tutti: [1-9]\d* collectives handled, 0 passed", output)


@pytest.mark.under("openmpi", "mpich", "openmpi5", "mpich5")  # Intel MPI corrupts its own memory on these types
def test_every_mpi_packs_a_type_that_is_too_intricate_to_read(mpi):
    output = mpi.preloaded(*CAPPED, numbers(mpi), "deep_type", "branched_type", "many_blocks", ranks=2)
    assert "9 collectives handled, 0 passed" in output


@pytest.mark.under("openmpi5", "mpich5")
def test_every_mpi_with_the_largest_types(mpi):
    job = *CAPPED, numbers(mpi), "many_blocks"
    outputs = mpi.launch("-n", 2, *job, BLOCKS="5000000"), mpi.preloaded(*job, ranks=2, BLOCKS="5000000")
    plain, tutti = (int(re.search(r"peak of (\d+)", output)[1]) for output in outputs)
    assert tutti <= 1.5 * plain
    assert "3 collectives handled" in mpi.preloaded(*CAPPED, numbers(mpi), "branched_type", ranks=2, DOUBLINGS="22")
