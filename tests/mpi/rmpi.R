# R's missing values through Rmpi's collectives. Rank 0 prints what every rank got.
library(Rmpi)
rank <- mpi.comm.rank(0)
mine <- c(if (rank == 0) NA_real_ else 1, if (rank == 1) NaN else 2, rank + 0.5, NA_real_)
results <- list(
  sum = mpi.allreduce(mine, type = 2, op = "sum", comm = 0),
  prod = mpi.allreduce(mine, type = 2, op = "prod", comm = 0),
  max = mpi.allreduce(mine[3:4], type = 2, op = "max", comm = 0),
  minloc = mpi.allreduce(if (rank == 0) 0 else -0, type = 2, op = "minloc", comm = 0),
  broadcast = mpi.bcast(mine, type = 2, rank = 0, comm = 0)
)
all <- mpi.gather.Robj(results, root = 0, comm = 0, simplify = FALSE)
if (rank == 0) dput(all, file = commandArgs(trailingOnly = TRUE))
mpi.quit()
