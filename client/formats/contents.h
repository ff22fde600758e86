// What a format finds in one file.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "client/formats/io/input_source.h"

namespace tensorkeep::formats {

// A run of a file that a blob gives back. All bytes that lie in none are the file's framing.
struct Placement {
  // Empty for the file itself; otherwise a path that was given to ParseContext::open_data.
  std::string data_file;
  uint64_t offset;
  // Its `file` is not yet set.
  v1::FileRange range;
};

uint64_t SizeInFile(const v1::FileRange& range);

struct Contents {
  // These three check the blob, and return its index. The first leaves its values to be located,
  // the second finds them row-major in `values`, and the third at `offset` of the file itself.
  StatusOr<uint32_t> AddBlob(v1::Blob blob);
  StatusOr<uint32_t> AddBlob(v1::Blob blob, InputPtr values,
                             v1::ByteOrder order = v1::BYTE_ORDER_LITTLE);
  StatusOr<uint32_t> AddInPlace(v1::Blob blob, uint64_t offset, v1::ByteOrder order);

  // Records that the whole blob lies at `offset`. The caller may narrow the result.
  Placement& Place(uint32_t blob, uint64_t offset, v1::ByteOrder order = v1::BYTE_ORDER_LITTLE);

  // Adds to `file.uninterpreted`, within its limits.
  void LeaveUninterpreted(std::string_view name, std::string_view what);

  // The file as a pull will rebuild it. A format replaces it in order to unpack or check it.
  InputPtr input;
  v1::File file;
  // Only blobs, views and the state. Names may repeat.
  v1::Manifest manifest;
  std::vector<BlobLocation> locations;  // By blob.
  std::vector<Placement> placements;
  // The other files of its set, which are to be read as well. Paths from its folder.
  std::vector<std::string> siblings;
};

// A tensor's name, dtype and shape.
v1::Blob MakeBlob(std::string_view name, v1::Dtype dtype, DimsView shape);

}  // namespace tensorkeep::formats
