// Choosing what goes into a new file, and listing what it cannot hold.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "client/formats/format.h"
#include "client/transfer/options.h"

namespace tensorkeep {

// What there is to choose from: all of a checkpoint, or what one of its files held.
struct Candidates {
  std::vector<Entry> entries;
  std::optional<State> state;
  std::vector<formats::PushedFilePtr> files;
};

// Chooses what a new file of `format` holds. If the format cannot hold something, fails or, with
// `options.lossy`, appends it to `left_out`. The caller must set the result's `order`.
StatusOr<formats::Composition> ChooseContents(const Source& source, Candidates candidates,
                                              const formats::Format& format,
                                              const OutputOptions& options,
                                              std::vector<std::string>& left_out);

}  // namespace tensorkeep
