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
  // The path on disk, as messages show it.
  Path path;
  // The file's path within the checkpoint.
  std::string relative;
  // Directories are listed only if they are empty.
  FileInfo info;
  formats::InputPtr input;
  // Empty for a file that is kept as opaque bytes, and for one that only holds another's values.
  std::optional<formats::Contents> contents;
  bool is_data = false;
  // Whether loaders prefer another file of the folder to this one. If so, that file's tensors keep
  // their plain names.
  bool is_overridden = false;
};

struct Scan {
  // Whether a folder was scanned. If not, the first file is the one that was named, and the others
  // are those that it refers to.
  bool folder = false;
  // Each placement's `data_file`, if set, equals the `relative` of one of these files.
  std::deque<ScannedFile> files;
};

// `path` is a file in a known format, the index of a sharded set, or a folder.
StatusOr<Scan> ScanPath(Os& os, const Path& path, const ScanOptions& options);

// Scans a single file that has no name and no folder, such as standard input.
StatusOr<Scan> ScanInput(formats::InputPtr input, const ScanOptions& options);

}  // namespace tensorkeep
