// Finding the files under a path, and the tensors in them, from headers alone.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "client/formats/format.h"
#include "core/os/os.h"

namespace tensorkeep {

struct ScanOptions {
  // The order of values in files that do not say. One that contradicts a file is an error.
  std::optional<v1::ByteOrder> source_order;
  // Look into no file, and keep each as opaque bytes.
  bool opaque = false;
};

struct ScannedFile {
  Path path;
  // Its name within the checkpoint.
  std::string relative;
  // A directory is an empty one.
  FileInfo info;
  // Null for a file that is kept as opaque bytes.
  const formats::Format* format = nullptr;
  std::vector<formats::FileTensor> tensors;
};

struct Scan {
  bool folder = false;
  std::vector<ScannedFile> files;
};

// `path` is a file in a known format, the index of a sharded set, or a folder.
StatusOr<Scan> ScanPath(Os& os, const Path& path, const ScanOptions& options);

// Errors of the local file system as a push or a pull reports them: NOT_FOUND and DATA_LOSS are
// kept for what the server says of checkpoints.
Status AsLocalError(const Status& status);

}  // namespace tensorkeep
