#!/bin/bash
# Runs a program on Tutti with no MPI: sbatch job.slurm ./allreduce
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=2
#SBATCH --propagate=NONE
set -euo pipefail

# srun gives each rank its number. Rank 0 runs on the first node, and the port follows from the job's number.
first=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)
export TUTTI_RENDEZVOUS=$first:$((20000 + SLURM_JOB_ID % 10000))
TUTTI_SECRET=$(head -c 24 /dev/urandom | base64)
export TUTTI_SECRET
srun "$@"
