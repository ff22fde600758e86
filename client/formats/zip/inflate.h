// Reading at any offset of a deflate stream.
#pragma once

#include <cstdint>
#include <string>

#include "client/formats/io/input.h"

namespace tensorkeep::formats::zip {

// Returns the inflated bytes as an input. Sequential reads, from any number of starting points,
// inflate each byte at most about twice. A read that reaches `size` fails unless the stream ends
// there. `name` is for messages.
InputPtr Inflate(InputPtr deflated, uint64_t size, std::string name);

}  // namespace tensorkeep::formats::zip
