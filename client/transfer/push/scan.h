// Finding the files under a path, and the tensors in them, from headers alone.
#pragma once

#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "client/formats/format.h"
#include "client/transfer/options.h"
#include "core/os/os.h"

namespace tensorkeep {

struct ScannedFile {
  // For messages.
  Path path;
  // Its name within the checkpoint.
  std::string relative;
  // A directory is an empty one.
  FileInfo info;
  formats::InputPtr input;
  // Empty for a file that is kept as opaque bytes, and for one that only holds another's values.
  std::optional<formats::Contents> contents;
  bool is_data = false;
  // Loaders take another file of the folder in its place, so that one's tensors keep their names.
  bool is_overridden = false;
};

struct Scan {
  // Otherwise the first file is the one that was named, and the others those that it refers to.
  bool folder = false;
  // The `data_file` of each placement is the `relative` of one of them.
  std::deque<ScannedFile> files;
};

// `path` is a file in a known format, the index of a sharded set, or a folder.
StatusOr<Scan> ScanPath(Os& os, const Path& path, const ScanOptions& options);

// One file that has no name and no folder.
StatusOr<Scan> ScanInput(formats::InputPtr input, const ScanOptions& options);

}  // namespace tensorkeep
