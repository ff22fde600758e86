#include "client/lib/checkpoint.h"

#include <absl/container/flat_hash_map.h>

#include "client/lib/load/differences.h"
#include "client/lib/load/fetch.h"
#include "client/lib/rpc/lease_keeper.h"
#include "core/manifest/view.h"
#include "core/wire/features.h"

namespace tensorkeep {
namespace {

StatusOr<Region> ResolveTarget(const v1::Manifest& manifest, const EntrySelection& from,
                               const LoadTarget& target) {
  TK_ASSIGN_OR_RETURN(Region region, Resolve(manifest, from, std::nullopt));
  if (region.bytes() == target.into.size()) return region;
  return Invalid("{} needs {} bytes, but its target has {}", Quoted(target.name), region.bytes(),
                 target.into.size());
}

}  // namespace

// The checkpoint as a Source whose reads report progress and can be cancelled.
class Checkpoint::Controlled final : public Source {
 public:
  Controlled(const Checkpoint& checkpoint, const Control& control, uint64_t total_bytes)
      : checkpoint_(checkpoint),
        stop_(control.stop.stop_possible() ? control.stop : checkpoint.stop_),
        meter_(control, total_bytes) {}

  const v1::Manifest& manifest() const override { return checkpoint_.manifest(); }
  v1::ByteOrder natural_order() const override { return checkpoint_.natural_order(); }
  Status Read(std::span<const Fill> fills, v1::ByteOrder order) const override {
    return Fetch(*checkpoint_.connection_, checkpoint_.opened_, fills, order, meter_, stop_);
  }

  ProgressMeter& meter() const { return meter_; }

 private:
  const Checkpoint& checkpoint_;
  const std::stop_token stop_;
  mutable ProgressMeter meter_;
};

// Finds blobs and views by name, in little memory.
class Checkpoint::NameIndex {
 public:
  explicit NameIndex(const v1::Manifest& manifest) : manifest_(manifest) {
    places_.reserve(manifest.blobs_size() + manifest.views_size());
    std::vector<bool> is_owned(BlobCount(manifest));
    for (uint32_t blob = 0; blob < BlobCount(manifest); ++blob) {
      is_owned[blob] = BlobAt(manifest, blob).role() == v1::BLOB_ROLE_UNSPECIFIED;
      if (is_owned[blob]) places_.emplace(BlobAt(manifest, blob).name(), Place{blob, false, true});
    }
    for (uint32_t index = 0; const v1::View& view : manifest.views()) {
      places_.emplace(view.name(), Place{index++, true, !is_owned[view.blob()]});
      is_owned[view.blob()] = true;
    }
  }

  std::optional<Entry> Find(std::string_view name) const {
    const auto found = places_.find(name);
    if (found == places_.end()) return std::nullopt;
    const auto [index, is_view, is_owner] = found->second;
    Entry entry =
        is_view ? EntryOf(manifest_.views(static_cast<int>(index))) : EntryOf(manifest_, index);
    entry.is_owner = is_owner;
    return entry;
  }

 private:
  struct Place {
    uint32_t index;
    bool is_view;
    bool is_owner;
  };

  const v1::Manifest& manifest_;
  absl::flat_hash_map<std::string_view, Place> places_;
};

Checkpoint::Checkpoint(std::shared_ptr<Connection> connection, v1::OpenResponse opened,
                       bool is_part, std::stop_token stop)
    : connection_(std::move(connection)),
      opened_(std::move(opened)),
      is_part_(is_part),
      stop_(std::move(stop)),
      names_(std::make_unique<NameIndex>(opened_.manifest())) {
  if (!opened_.lease_id().empty())
    lease_keeper_ = KeepLease(connection_, opened_.lease_id(), opened_.lease_seconds());
}

Checkpoint::~Checkpoint() {
  if (opened_.lease_id().empty()) return;
  v1::CloseRequest request;
  request.set_lease_id(opened_.lease_id());
  connection_->CallBestEffort(request).IgnoreError();
}

StatusOr<Entry> Checkpoint::Find(std::string_view name) const {
  if (std::optional<Entry> entry = names_->Find(name)) return *std::move(entry);
  return NotFound("{} has no blob named {}", info().name(), Quoted(name));
}

Status Checkpoint::Read(std::span<const Fill> fills, v1::ByteOrder order) const {
  return Controlled(*this, {}, 0).Read(fills, order);
}

Status Checkpoint::Load(std::span<const LoadTarget> targets, const LoadOptions& options) const {
  // Most targets are blobs, whose fills are far smaller.
  std::vector<Fill> of_blobs;
  std::vector<EntryFill> of_views;
  of_blobs.reserve(targets.size());
  uint64_t total_bytes = 0;
  for (const LoadTarget& target : targets) {
    TK_ASSIGN_OR_RETURN(Entry entry, Find(target.name));
    EntrySelection from = {std::move(entry), target.box, target.dtype};
    TK_ASSIGN_OR_RETURN(const Region region, ResolveTarget(manifest(), from, target));
    if (from.entry.view == nullptr) {
      of_blobs.push_back({{from.entry.blob, std::move(from.box), target.dtype}, target.into});
    } else {
      of_views.push_back({std::move(from), target.into});
    }
    total_bytes += region.bytes();
  }
  const Controlled source(*this, options.control, total_bytes);
  TK_RETURN_IF_ERROR(ReadEntries(source, of_views, options.order, std::move(of_blobs)));
  // Report completion explicitly, since a view may fetch fewer bytes than it fills.
  source.meter().Add(total_bytes);
  return OkStatus();
}

Status Checkpoint::FetchChanges(std::span<const HeldRange> ranges,
                                std::optional<std::string>& base_id, const LoadOptions& options,
                                std::vector<Update::Change>& changes) const {
  const Control control = {.stop =
                               options.control.stop.stop_possible() ? options.control.stop : stop_};
  const DifferenceFetcher fetcher = {*connection_, opened_, options.order, control.stop};
  TK_RETURN_IF_ERROR(CheckByteOrder(options.order));
  for (const HeldRange& range : ranges)
    TK_RETURN_IF_ERROR(CheckDtypeSupportsOrder(range.from.dtype, options.order));
  if (!base_id) {
    TK_ASSIGN_OR_RETURN(base_id, fetcher.FindBase(ranges));
  }
  TK_ASSIGN_OR_RETURN(auto fetched, fetcher.Fetch(ranges, base_id.value_or("")));

  std::vector<Fill> whole;
  for (size_t i = 0; std::optional<Update::Change>& change : fetched) {
    const HeldRange& range = ranges[i++];
    if (!change || change->is_delta) continue;
    change->bytes.resize(change->size);
    whole.push_back({range.from, AsMutableBytes(change->bytes)});
  }
  TK_RETURN_IF_ERROR(Controlled(*this, control, 0).Read(whole, options.order));
  for (std::optional<Update::Change>& change : fetched) {
    if (change) changes.push_back(*std::move(change));
  }
  return OkStatus();
}

StatusOr<Update> Checkpoint::FetchUpdate(std::span<const LoadTarget> targets,
                                         const std::string& base_id,
                                         const LoadOptions& options) const {
  std::vector<HeldRange> ranges;
  std::vector<Update::Change> changes;
  std::vector<MutableBytes> memory(targets.size());
  std::ranges::transform(targets, memory.begin(), &LoadTarget::into);
  const std::vector<bool> overlaps = FindOverlaps(memory);
  for (size_t i = 0; i < targets.size(); ++i) {
    const LoadTarget& target = targets[i];
    TK_ASSIGN_OR_RETURN(Entry entry, Find(target.name));
    const EntrySelection from = {std::move(entry), target.box, target.dtype};
    TK_ASSIGN_OR_RETURN(const Region region, ResolveTarget(manifest(), from, target));
    if (const std::optional<Selection> of_blob = AsSelectionOfBlob(manifest(), from);
        of_blob && !overlaps[i]) {
      TK_RETURN_IF_ERROR(AddHeldRanges(manifest(), i, {*of_blob, target.into}, ranges));
      continue;
    }
    // These come whole. A strided view has no place in the store from which to take a difference.
    std::string bytes(region.bytes(), '\0');
    TK_RETURN_IF_ERROR(Load({target.name, AsMutableBytes(bytes), target.box, target.dtype},
                            {options.order, {.stop = options.control.stop}}));
    changes.push_back({i, 0, region.bytes(), region.dtype, /*is_delta=*/false, std::move(bytes)});
  }
  std::optional<std::string> base = base_id.empty() ? std::nullopt : std::optional(base_id);
  TK_RETURN_IF_ERROR(FetchChanges(ranges, base, options, changes));
  return Update(std::move(changes), options.order, base.value_or(""));
}

StatusOr<Update> Checkpoint::FetchUpdate(std::span<const Fill> fills,
                                         std::optional<std::string>& base_id,
                                         const LoadOptions& options) const {
  std::vector<HeldRange> ranges;
  for (size_t i = 0; i < fills.size(); ++i)
    TK_RETURN_IF_ERROR(AddHeldRanges(manifest(), i, fills[i], ranges));
  std::vector<Update::Change> changes;
  TK_RETURN_IF_ERROR(FetchChanges(ranges, base_id, options, changes));
  return Update(std::move(changes), options.order, base_id.value_or(""));
}

StatusOr<bool> Checkpoint::IsNearby() const {
  return connection_->OffersShortcut(kLocalReadsFeature, stop_);
}

StatusOr<std::string> Checkpoint::LoadBytes(const std::string& name) const {
  TK_ASSIGN_OR_RETURN(const Entry entry, Find(name));
  std::string bytes(entry.bytes, '\0');
  TK_RETURN_IF_ERROR(Load({name, AsMutableBytes(bytes)}));
  return bytes;
}

StatusOr<std::vector<std::string>> Checkpoint::LoadStrings(const std::string& name) const {
  TK_ASSIGN_OR_RETURN(const Entry entry, Find(name));
  if (entry.dtype != v1::DTYPE_STRING)
    return Invalid("{} is not a tensor of strings", Quoted(name));
  TK_ASSIGN_OR_RETURN(const std::string bytes, LoadBytes(name));
  ByteReader reader(AsBytes(bytes));
  std::vector<std::string> strings(Product(entry.shape));
  for (std::string& string : strings) string = AsText(reader.Take(reader.TakeLittle<uint64_t>()));
  if (!reader.ok() || !reader.rest().empty()) {
    return Invalid("the lengths that the writer gave the strings of {} do not add up to its size",
                   Quoted(name));
  }
  return strings;
}

Status Checkpoint::CheckTypeName(const std::string& name, const std::string& type_name) const {
  TK_ASSIGN_OR_RETURN(const Entry entry, Find(name));
  const std::string& stored = BlobAt(manifest(), entry.blob).type_name();
  return stored == type_name ? OkStatus()
                             : Invalid("{} has the type {}, not {}", Quoted(name), Quoted(stored),
                                       Quoted(type_name));
}

StatusOr<std::vector<v1::BlobStats>> Checkpoint::Inspect() const {
  v1::InspectRequest request;
  request.set_checkpoint_id(info().id());
  TK_ASSIGN_OR_RETURN(const auto response, connection_->Ask<v1::InspectResponse>(request, stop_));
  std::vector<v1::BlobStats> blobs;
  for (uint32_t blob = 0; blob < BlobCount(manifest()); ++blob) {
    const uint32_t index = StoredIndexOf(opened_, blob);
    if (std::cmp_greater_equal(index, response.blobs_size()))
      return Error(StatusCode::kInternal, "the server left out some blobs");
    blobs.push_back(response.blobs(static_cast<int>(index)));
  }
  return blobs;
}

}  // namespace tensorkeep
