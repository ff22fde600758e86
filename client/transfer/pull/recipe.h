// Deciding which files a pull writes and what goes into each, before any is written.
#pragma once

#include <string>
#include <vector>

#include "client/formats/io/output.h"
#include "client/transfer/options.h"
#include "core/os/os.h"

namespace tensorkeep {

struct OutputFile {
  // Only the fields `path`, `executable` and `directory` are used.
  v1::File file;
  formats::Output output;
};

// The files that a pull will write. Points into the source's manifest.
struct Recipe {
  // Whether the output is a folder. If not, the first file goes to the path, and any others go
  // beside it under their own names.
  bool folder = false;
  // Whether the path names a folder, possibly not empty, that receives a main file and its
  // companions.
  bool into_folder = false;
  std::vector<OutputFile> files;
  // A suffix for the path. It is set when an index of shards takes the place of the single file.
  std::string suffix;
  // What `lossy` leaves out or unconverted, each with the reason.
  std::vector<std::string> left_out;
  // Remarks about the result, to be shown to the user.
  std::vector<std::string> notes;
};

// Decides what a pull to `path` writes. An empty path stands for a stream.
StatusOr<Recipe> MakeRecipe(const Source& source, const Path& path, const OutputOptions& options);

// Decides which files the gateway and fsspec show for a checkpoint; see AddServedFolder.
StatusOr<Recipe> MakeServedRecipe(const Source& source, const OutputOptions& options);

}  // namespace tensorkeep
