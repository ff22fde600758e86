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

// The result's `order` is left to the caller. Appends to `left_out` or, unless the options are
// `lossy`, refuses.
StatusOr<formats::Composition> Choose(const Source& source, Candidates candidates,
                                      const formats::Format& format, const OutputOptions& options,
                                      std::vector<std::string>& left_out);

}  // namespace tensorkeep
