// The ways into a job. Each agrees on the job, makes its context, and gives the communicator of all its ranks.
#pragma once

#include "lib/engine/runtime/communicator.h"

namespace tutti::core {

// What tutti_init does.
Communicator::Handle join_job(const tutti_options& options, Hooks hooks);
Settings settings_for(const tutti_options& options);

// After the bootstrap, neighbours have `time_to_meet`. `trouble` is an error that this rank has already met.
Communicator::Handle start_job(std::unique_ptr<Bootstrap> bootstrap, const Settings& settings, Hooks hooks,
                               Duration time_to_meet, std::optional<Error> trouble = {});

}  // namespace tutti::core
