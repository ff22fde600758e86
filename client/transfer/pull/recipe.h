// Deciding which files a pull writes and what goes into each, before any is written.
#pragma once

#include <string>
#include <vector>

#include "client/formats/io/output.h"
#include "client/transfer/options.h"
#include "core/os/os.h"

namespace tensorkeep {

struct OutputFile {
  // Only its path, and whether it is executable or a directory.
  v1::File file;
  formats::Output output;
};

// Points into the source's manifest.
struct Recipe {
  // Otherwise the first file goes to the path, and any others beside it, under their own names.
  bool folder = false;
  // For a main file and others: the path names a folder for them, which may hold more.
  bool into_folder = false;
  std::vector<OutputFile> files;
  // Added to the path: shards leave an index in place of the one file.
  std::string suffix;
  // What `lossy` leaves out or unconverted, each with the reason.
  std::vector<std::string> left_out;
  // What the user should know of the result.
  std::vector<std::string> notes;
};

// An empty path stands for a stream.
StatusOr<Recipe> MakeRecipe(const Source& source, const Path& path, const OutputOptions& options);

}  // namespace tensorkeep
