// Numbers that a file does not store as a plain array, such as varints. See v1::Packing.
#pragma once

#include <cstdint>
#include <string>

#include "client/formats/io/input.h"
#include "tensorkeep/v1/manifest.pb.h"

namespace tensorkeep::formats {

// The size of one number: an element, a part of a complex one, or a byte of packed values.
size_t NumberBytes(v1::Dtype dtype);

// Extends the number in the low bytes of `bits` to 64 bits, as a varint holds it. Signed dtypes are
// sign-extended.
uint64_t Widen(v1::Dtype dtype, uint64_t bits);

void AppendVarint(uint64_t number, std::string& to);
uint64_t VarintBytes(uint64_t number);

// Appends the packed form of whole little-endian units.
void Pack(const v1::Packing& packing, v1::Dtype dtype, Bytes units, std::string& to);

// Returns the complex numbers with their real and imaginary parts swapped. Reads must cover whole
// complex numbers.
InputPtr SwapComplexParts(InputPtr numbers, v1::Dtype dtype);

}  // namespace tensorkeep::formats
