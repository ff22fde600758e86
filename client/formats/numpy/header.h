// All of an .npy file that stands before its data.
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
  // Checks that all of the data follows.
  static StatusOr<Header> Read(const Input& array);

  // For a row-major array. Requires HasDtype.
  static std::string Compose(v1::Dtype dtype, DimsView shape, v1::ByteOrder order);
  static bool HasDtype(v1::Dtype dtype);

  // The header with its order mark set, if it has one that matters.
  std::string TextIn(v1::ByteOrder to) const;

  std::string text;
  // Unspecified for an array that is not interpreted, which `kind` then describes.
  v1::Dtype dtype = v1::DTYPE_UNSPECIFIED;
  std::string kind;
  // The size of an element whose type NumPy itself does not know, such as the "<V2" that ml_dtypes
  // writes for bfloat16. Zero for any other array.
  uint64_t untyped_bytes = 0;
  // It is a record array with such elements, of more than one byte, in a field.
  bool has_untyped_field = false;
  // Unspecified for numbers of one byte, and for untyped elements that have no mark.
  v1::ByteOrder order = v1::BYTE_ORDER_UNSPECIFIED;
  size_t order_mark = 0;  // Its place in `text`.
  Dims shape;
  bool fortran_order = false;
  // Where the data ends.
  uint64_t end = 0;
};

}  // namespace tensorkeep::formats::numpy
