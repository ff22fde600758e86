// Deciding which files a pull writes and what goes into each, before any is written.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "client/formats/format.h"
#include "core/source.h"

namespace tensorkeep {

struct OutputOptions {
  // Empty means that of the path's extension or, without one, the files as they were pushed.
  std::string format;
  // Globs over names. If there are any, only what matches one is written.
  std::vector<std::string> only;
  // Casts the floating-point tensors.
  v1::Dtype cast = v1::DTYPE_UNSPECIFIED;
  // Leave out what the format cannot hold, in place of refusing.
  bool lossy = false;
};

struct OutputFile {
  v1::File file;
  std::vector<formats::OutputPiece> pieces;

  uint64_t size() const;
};

// Points into the source's manifest.
struct OutputPlan {
  // Otherwise there is exactly one file.
  bool folder = false;
  std::vector<OutputFile> files;
  // What `lossy` leaves out, each with the reason.
  std::vector<std::string> left_out;
};

StatusOr<OutputPlan> PlanOutput(const Source& source, const Path& path,
                                const OutputOptions& options);

}  // namespace tensorkeep
