// What a file format must tell about its files, and how it lays out new ones.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/os/os.h"
#include "core/view.h"

namespace tensorkeep::formats {

// How much of the start of a file is needed to recognise it.
inline constexpr uint64_t kHeadBytes = 512;

// A tensor whose row-major bytes are one run of a file.
struct FileTensor {
  v1::Blob blob;
  uint64_t offset;
  v1::ByteOrder order;
};

// A tensor that is to go into a new file.
struct WantedTensor {
  std::string name;
  // Its dtype is set, to the one that the file is to hold.
  EntrySelection from;
};

// A run of a new file's bytes: `literal`, and then `size` bytes of a tensor.
struct OutputPiece {
  std::string literal;
  EntrySelection from{};
  uint64_t size = 0;
  v1::ByteOrder order = v1::BYTE_ORDER_LITTLE;
};

struct Format {
  std::string_view name;
  std::string_view extension;

  bool (*recognize)(Bytes head);

  // Reads headers only. The tensors are in the file's order, do not overlap, and pass CheckBlob.
  // All other bytes of the file are its framing.
  StatusOr<std::vector<FileTensor>> (*parse)(File& file, uint64_t size);

  // Says why, if a file of this format cannot hold the tensor.
  Status (*check_holds)(const WantedTensor& tensor);

  // Lays out a file. `old_framing`, unless it is empty, is that of a file of this format that the
  // tensors came from; its metadata is carried over.
  StatusOr<std::vector<OutputPiece>> (*compose)(std::vector<WantedTensor> tensors,
                                                std::string_view old_framing);
};

// Each gives null where none fits.
const Format* FormatNamed(std::string_view name);
const Format* FormatOfExtension(const Path& path);
const Format* FormatOfContent(Bytes head);

// "safetensors, ...", for messages.
std::string FormatNames();

}  // namespace tensorkeep::formats
