// libibverbs and librdmacm are loaded when they are first called, so that a host with no card needs neither. Without
// libibverbs there are no devices. Any other function that cannot be had fails with ELIBACC.
#pragma once

#include <string>

namespace tutti::core {

// The dynamic linker's words, or nothing if it has loaded.
const std::string& why_no_libibverbs();

}  // namespace tutti::core
