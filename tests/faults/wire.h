// What a rank receives over TCP, as somebody on the network would see it and could change it.
#pragma once

#include <cstdint>

namespace faults {

// Flips a bit in the byte that comes after this many more.
void flip_bit_after(int64_t bytes);
// Whether the text of a message from the command "send" has come in clear.
bool overheard();

}  // namespace faults
