// The header of an .npy file: everything before its data.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "client/formats/io/input.h"
#include "core/tensor/box.h"
#include "tensorkeep/v1/manifest.pb.h"

namespace tensorkeep::formats::numpy {

inline constexpr std::string_view kMagic = "\x93NUMPY";

struct Header {
  // Parses the header, and checks that all of the array's data follows it.
  static StatusOr<Header> Read(const Input& array);

  // Returns the header of a row-major array. Requires HasDtype(dtype).
  static std::string Compose(v1::Dtype dtype, DimsView shape, v1::ByteOrder order);
  static bool HasDtype(v1::Dtype dtype);

  // Returns the header with its byte order mark set to `to`, if the order matters for its type.
  std::string TextIn(v1::ByteOrder to) const;

  std::string text;
  // Unspecified for an array that is not interpreted, which `kind` then describes.
  v1::Dtype dtype = v1::DTYPE_UNSPECIFIED;
  std::string kind;
  // The size of an element whose type NumPy itself does not know, such as the "<V2" that ml_dtypes
  // writes for bfloat16. Zero for any other array.
  uint64_t untyped_bytes = 0;
  // Whether this is a record array with a field of untyped elements of more than one byte.
  bool has_untyped_field = false;
  // Unspecified for numbers of one byte, and for untyped elements that have no mark.
  v1::ByteOrder order = v1::BYTE_ORDER_UNSPECIFIED;
  size_t order_mark = 0;  // The position of the byte order mark in `text`.
  Dims shape;
  bool fortran_order = false;
  // The offset at which the array's data ends.
  uint64_t end = 0;
};

}  // namespace tensorkeep::formats::numpy
