// The report so far, for a job that may never reach MPI_Finalize.
//
// A thread in each rank sends its totals to rank 0 as Tutti's notes, along a binomial tree, so neither MPI nor the
// program's threads need to take part. Rank 0 asks for them now and then if it has a file to keep up to date, which is
// all that a job leaves that is killed; and once more when any rank is about to end.
#pragma once

#include "lib/mpi/preload/report/report.h"

namespace tutti::preload {

// With no context, rank 0 has only its own totals.
void start_interim_reports(tutti_comm* context);
// Before the context is destroyed.
void stop_sending_totals();
void stop_interim_reports();

// Waits, for less than the second that launchers allow, until rank 0 has published. Safe in a signal's handler.
void report_ending(Ending ending);

}  // namespace tutti::preload
