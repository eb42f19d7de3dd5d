// Has the report so far published when the process gets SIGTERM or SIGXCPU, or calls exit. What the signal would have
// done comes after that. A handler that the program sets later takes the place of this one.
#pragma once

namespace tutti::preload {

void catch_endings();
void release_endings();

}  // namespace tutti::preload
