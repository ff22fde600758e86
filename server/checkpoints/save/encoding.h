// Whether a save is compressed and stores deltas, and from which checkpoint.
#pragma once

#include <string>

#include "server/catalog/tables/checkpoints.h"
#include "server/catalog/tables/projects.h"
#include "tensorkeep/v1/save.pb.h"

namespace tensorkeep::server {

struct SaveEncoding {
  // Applies the project's defaults to what a request leaves open.
  static StatusOr<SaveEncoding> Of(v1::Compression compression, v1::Deltas deltas,
                                   const ProjectRow& project);

  bool compress;
  bool deltas;
};

// Returns the id of the base for the deltas of a save to `run`, or "" if there is none.
StatusOr<std::string> ChooseDeltaBase(Transaction& tx, const Name& run,
                                      const v1::BeginRequest& request);

}  // namespace tensorkeep::server
