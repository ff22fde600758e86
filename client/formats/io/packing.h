// Numbers in a file that are not an array: see v1::Packing.
#pragma once

#include <cstdint>
#include <string>

#include "client/formats/io/input.h"
#include "tensorkeep/v1/manifest.pb.h"

namespace tensorkeep::formats {

// The size of one number: an element, a part of a complex one, or a byte of packed values.
size_t NumberBytes(v1::Dtype dtype);

// The 64 bits that a varint holds for the number in the low bytes of `bits`.
uint64_t Widen(v1::Dtype dtype, uint64_t bits);

void AppendVarint(uint64_t number, std::string& to);
uint64_t VarintBytes(uint64_t number);

// Appends the packed form of whole little-endian units.
void Pack(const v1::Packing& packing, v1::Dtype dtype, Bytes units, std::string& to);

// Complex numbers with their parts exchanged. To be read in whole numbers.
InputPtr ExchangeParts(InputPtr numbers, v1::Dtype dtype);

}  // namespace tensorkeep::formats
