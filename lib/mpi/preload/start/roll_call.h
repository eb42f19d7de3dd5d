// Finds out whether every rank has the preload, before any collective call that a rank without it would not make.
#pragma once

namespace tutti::preload {

// The same answer on all the ranks that ask. If it is no, a warning has named who is missing.
bool all_ranks_answer();

}  // namespace tutti::preload
