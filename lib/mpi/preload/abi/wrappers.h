// Makes a wrapper for each entry of calls.def, and points the front's routes at them.
#pragma once

namespace tutti::preload {

enum class Stage { start, requests };

// Only the first call for a stage does anything.
void install(Stage stage);
void uninstall();

}  // namespace tutti::preload
