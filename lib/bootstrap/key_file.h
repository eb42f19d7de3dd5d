// The user's own secret, for jobs across hosts that have no other: ~/.tutti/key, which hosts share with their home
// folder.
#pragma once

#include <string>

namespace tutti::core {

struct KeyFile {
  std::string path, secret;
};

inline constexpr const char* kKeyFileRemedy =
    "give every rank the same TUTTI_SECRET, or every host the same ~/.tutti/key";

// Makes it if there is none; of several processes that do so at once, all get the same. Throws TUTTI_ERR_SETTING if it
// cannot be had, or if another user could know it.
KeyFile load_key_file();

}  // namespace tutti::core
