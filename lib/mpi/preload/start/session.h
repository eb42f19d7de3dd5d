// The calls that end the back end's session.
#pragma once

namespace tutti::preload {

// MPI's own, and an error if this rank's last data was not delivered.
int finalize();

}  // namespace tutti::preload
