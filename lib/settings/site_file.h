// The site's file of settings. Every job on the machine reads it, so nothing in it can fail one: a bad line is left
// out, with a warning that names it.
#pragma once

#include "lib/settings/settings.h"

namespace tutti::core {

// TUTTI_CONFIG's default: tutti.conf in configure's sysconfdir.
const char* default_site_file();

// Adds the file's values to `settings.given`, where that has none. Only the default file may be absent.
void read_site_file(const std::string& file, Settings& settings);
void parse_site_file(std::string_view contents, const std::string& file, Settings& settings);

}  // namespace tutti::core
