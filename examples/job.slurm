#!/bin/bash
# Runs a program on Tutti with no MPI: sbatch job.slurm ./allreduce
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=2
#SBATCH --propagate=NONE

# PMI carries rank 0's address and a random key to the other ranks. --mpi=pmix does as well, where Slurm has it.
srun --mpi=pmi2 "$@"
