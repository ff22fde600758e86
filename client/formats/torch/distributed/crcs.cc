// Reassembling the data files of a distributed checkpoint whose values were stored narrowed.
#include <algorithm>

#include "client/formats/torch/distributed/distributed.h"
#include "client/formats/torch/torch.h"
#include "client/formats/zip/fresh_crcs.h"
#include "client/formats/zip/headers.h"

namespace tensorkeep::formats::torch {
namespace {

// The size of each item of a data file, by its offset.
using ItemSizes = std::map<uint64_t, uint64_t>;

// Adds the items that the metadata places, by the paths of their files within the checkpoint.
Status ListItems(const PushedFilePtr& metadata, std::map<std::string, ItemSizes>& items) {
  TK_ASSIGN_OR_RETURN(const auto pickle, ReadDistributedMetadata(metadata));
  const Path folder = Path(metadata->file().path()).parent_path();
  const auto places = pickle->root->Attribute("storage_data").entries();
  for (size_t i = 1; i < places.size(); i += 2) {
    const pickle::Value& place = *places[i];
    const Path path = (folder / place.Attribute("relative_path").text).lexically_normal();
    items[path][place.Attribute("offset").AsCount().value_or(0)] =
        place.Attribute("length").AsCount().value_or(0);
  }
  return OkStatus();
}

StatusOr<Output> ReassembleDataFile(const PushedFilePtr& pushed, const ItemSizes& items) {
  Output output;
  for (const auto& [offset, size] : items) {
    if (offset < output.size() || !FitsWithin(offset, size, pushed->size()) ||
        !pushed->HoldsValues(offset, offset + size))
      continue;
    // An item that is not a zip archive is safetensors, which has no checksums to update.
    TK_ASSIGN_OR_RETURN(const std::string head, ReadUpTo(*pushed, offset, zip::kLocalMagic.size()));
    if (head != zip::kLocalMagic) continue;
    pushed->CopyTo(output, output.size(), offset);
    TK_RETURN_IF_ERROR(zip::CopyWithFreshCrcs(pushed, offset, size, output));
  }
  pushed->CopyTo(output, output.size(), pushed->size());
  return output;
}

}  // namespace

StatusOr<std::map<const PushedFile*, Output>> ReassembleNarrowedDataFiles(
    std::span<const PushedFilePtr> files) {
  std::map<const PushedFile*, Output> reassembled;
  if (std::ranges::none_of(files, &PushedFile::IsNarrowed)) return reassembled;
  std::map<std::string, ItemSizes> items;
  for (const PushedFilePtr& pushed : files) {
    if (pushed->file().format() == kDistributed.name)
      TK_RETURN_IF_ERROR(Annotate(ListItems(pushed, items), pushed->file().path()));
  }
  for (const PushedFilePtr& pushed : files) {
    const auto found = items.find(pushed->file().path());
    if (found == items.end() || !pushed->IsNarrowed()) continue;
    StatusOr<Output> output = ReassembleDataFile(pushed, found->second);
    if (!output.ok()) return Annotate(output.status(), pushed->file().path());
    reassembled[pushed.get()] = *std::move(output);
  }
  return reassembled;
}

}  // namespace tensorkeep::formats::torch
