// Laying out a zip archive.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <absl/functional/function_ref.h>

#include "client/formats/io/output.h"
#include "client/formats/pushed_file.h"
#include "client/formats/zip/headers.h"

namespace tensorkeep::formats::zip {

class Writer {
 public:
  explicit Writer(uint64_t alignment = kUsualAlignment) : alignment_(alignment) {}

  // Add writes an uncompressed member with the name of `like`. `fill` must add `like.size` bytes.
  void Add(const Member& like, absl::FunctionRef<void(Output&)> fill);
  void Add(Member like, std::string_view bytes);

  // Copies a member of a pushed archive, with its bytes and its CRC unchanged. The archive begins
  // at byte `start` of the file.
  void Copy(const Member& member, const PushedFile& pushed, uint64_t start = 0);

  Output Finish();

 private:
  struct Written {
    Member member;
    // The number that Output::EndCrc gave the member's CRC. Unset for a copied member, whose CRC is
    // known.
    std::optional<uint64_t> crc;
  };

  void Begin(const Member& member);
  void AddRecord(std::string_view record, size_t crc_at, const Written& of);

  const uint64_t alignment_;
  Output output_;
  std::vector<Written> written_;
};

}  // namespace tensorkeep::formats::zip
