// The two ways to plan a pull, and what they share. PlanOutput chooses between them.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "client/formats/format.h"
#include "client/transfer/conversion.h"
#include "client/transfer/output_plan.h"

namespace tensorkeep {

struct Planning {
  Planning(const Source& from, const Path& to, const OutputOptions& given);

  bool Casts() const { return options.cast != v1::DTYPE_UNSPECIFIED; }
  bool WantsSourceOrder() const { return options.order == v1::BYTE_ORDER_UNSPECIFIED; }
  // The path has no format's extension. A version such as 3.1 is none.
  bool MayBeFolder() const { return !path.empty() && formats::FormatOfExtension(path) == nullptr; }

  // The order to write in, for what came from these files.
  v1::ByteOrder OrderFor(std::span<const formats::PushedFilePtr> files) const;
  Stock WholeStock() const;

  // Each note is given once.
  void Note(std::string note);
  void NoteIfAlwaysLittle(const formats::Format& format, v1::ByteOrder file_order);

  const Source& source;
  const v1::Manifest& manifest;
  const Path& path;
  const OutputOptions& options;
  const std::vector<formats::PushedFilePtr> pushed_files;
  OutputPlan plan;
};

// The format itself or, for an older form of PyTorch's, the current one. Null if there is none.
const formats::Format* ComposableFormOf(const formats::Format* format);

// The files as they were pushed, but for their byte order and any cast.
Status PlanRebuild(Planning& planning);

// All tensors go into one new file, or its shards. A folder's other files go beside it, unless the
// path names that one file.
Status PlanNewFiles(Planning& planning, const formats::Format& format);

}  // namespace tensorkeep
