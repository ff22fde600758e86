#include "client/transfer/pull/old_copy.h"

#include <absl/container/flat_hash_map.h>

namespace tensorkeep {

OverOldCopy::OverOldCopy(const Checkpoint& checkpoint, std::unique_ptr<Source> old,
                         std::string_view strip_prefix)
    : checkpoint_(checkpoint), old_(std::move(old)), old_blobs_(BlobCount(checkpoint.manifest())) {
  absl::flat_hash_map<std::string_view, uint32_t> by_name;
  for (const Entry& entry : ListEntries(old_->manifest())) by_name.emplace(entry.name, entry.blob);
  for (const Entry& entry : ListEntries(checkpoint.manifest())) {
    std::string_view name = entry.name;
    if (name.starts_with(strip_prefix)) name.remove_prefix(strip_prefix.size());
    if (const auto found = by_name.find(name); found != by_name.end() && !old_blobs_[entry.blob])
      old_blobs_[entry.blob] = found->second;
  }
}

bool OverOldCopy::ReadOld(const Fill& fill, v1::ByteOrder order) const {
  const std::optional<uint32_t> blob = old_blobs_[fill.from.blob];
  if (!blob) return false;
  Selection from = fill.from;
  from.blob = *blob;
  if (from.dtype == v1::DTYPE_UNSPECIFIED) from.dtype = BlobAt(manifest(), fill.from.blob).dtype();
  return old_->ReadOne(from, fill.into, order).ok();
}

Status OverOldCopy::Read(std::span<const Fill> fills, v1::ByteOrder order) const {
  std::unique_lock lock(mutex_);
  std::optional<std::string> base_id = base_id_;
  if (base_id) lock.unlock();
  if (base_id == "") return checkpoint_.Read(fills, order);

  std::vector<Fill> held;
  std::vector<Fill> lacking;
  for (const Fill& fill : fills) (ReadOld(fill, order) ? held : lacking).push_back(fill);
  if (!held.empty()) {
    TK_ASSIGN_OR_RETURN(Update update, checkpoint_.FetchUpdate(held, base_id, {.order = order}));
    if (lock.owns_lock()) base_id_ = base_id;
    std::vector<MutableBytes> targets;
    uint64_t held_bytes = 0;
    for (const Fill& fill : held) held_bytes += targets.emplace_back(fill.into).size();
    spared_bytes_ += held_bytes - update.fetched_bytes();
    TK_RETURN_IF_ERROR(update.Apply(targets));
  }
  if (lock.owns_lock()) lock.unlock();
  return checkpoint_.Read(lacking, order);
}

}  // namespace tensorkeep
