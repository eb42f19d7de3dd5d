"""The preload on ranks that count as being on several hosts."""

import re


def test_a_tiny_alltoallv_sends_one_message_for_a_pair_of_hosts(open_mpi):
    on_three_hosts = 'TUTTI_HOST_ID=$((OMPI_COMM_WORLD_RANK % 3)) exec "$@"'
    output = open_mpi.launch("-n", 7, "sh", "-c", on_three_hosts, "sh", open_mpi.run, open_mpi.program("small_parts.c"))
    assert re.search(r"^6 segments for a call", output, re.M)
    assert "rank 1 sends it 8 bytes but it expects 4" in output
