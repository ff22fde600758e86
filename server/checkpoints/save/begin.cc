#include "server/checkpoints/save/begin.h"

#include "core/quantity.h"
#include "server/checkpoints/lifecycle/collector.h"
#include "server/checkpoints/lifecycle/retention.h"
#include "server/checkpoints/manage/labels.h"
#include "server/checkpoints/save/attempt.h"
#include "server/checkpoints/state/lookups.h"
#include "server/checkpoints/state/space.h"
#include "server/segments/format.h"

namespace tensorkeep::server {
namespace {

// The part of an upload's row that needs no look at the catalog.
CheckpointRow DraftUpload(const v1::BeginRequest& request, const Name& name, const Layout& layout,
                          std::string_view manifest_object) {
  CheckpointRow draft = {
      .id = RandomHash().Hex(),
      .project = name.project,
      .run = name.run,
      .step = name.step,
      .tag = name.tag,
      .overwrite = request.overwrite(),
      .manifest_size = manifest_object.size(),
      .manifest_checksum = HashOf(AsBytes(manifest_object)),
      .reserved_bytes = layout.MaxStoredBytes(),
  };
  // Only the very same request is a repeat; one whose stream broke off early is not.
  const std::string key =
      fmt::format("{} {} {}", name.ToString(), draft.manifest_checksum.Hex(), request.key());
  draft.begin_key = request.key().empty() ? draft.id : HashOf(AsBytes(key)).Hex();
  Summarize(layout, draft);
  return draft;
}

// Gives the draft its step and its reservation, or refuses it.
Status Admit(Store& store, Transaction& tx, const v1::BeginRequest& request, const Name& name,
             CheckpointRow& upload, uint64_t about_to_be_freed = 0) {
  if (name.version != Name::Version::kStep) {
    upload.step = HighestStep(tx, name) + 1;
    if (static_cast<int64_t>(upload.step) < 0)
      return Invalid("{} has no next step; name one", name.RunName());
  }
  upload.sequence = LastSequence(tx, name) + 1;
  TK_RETURN_IF_ERROR(FindReplaced(tx, upload).status());

  const ProjectRow project = GetProject(tx, name.project);
  TK_ASSIGN_OR_RETURN(Room room, RoomFor(store, tx, project));
  room.available_bytes += about_to_be_freed;
  if (upload.reserved_bytes > room.available_bytes) {
    return Error(StatusCode::kResourceExhausted,
                 "{} does not fit: it needs {}, and {} is available under {}; delete checkpoints "
                 "or make more room",
                 upload.name(), FormatExactSize(upload.reserved_bytes),
                 FormatExactSize(room.available_bytes), room.limited_by);
  }
  TK_ASSIGN_OR_RETURN(upload.compress, ShouldCompress(request.compression(), project.compress));

  upload.began_ms = tx.now_ms();
  PutProject(tx, project);
  InsertCheckpoint(tx, upload);
  return SetMetrics(tx, upload.id, request.metrics());
}

void EndUploadsOf(Transaction& tx, const Name& run) {
  for (const CheckpointRow& older : ListRun(tx, run, CheckpointState::kUploading))
    EndCheckpoint(tx, older, "aborted by a newer save of its run");
}

// Their bytes must be gone before the draft is admitted. That is rehearsed first, so that a save
// that will be refused aborts nothing.
Status AbortOlder(Store& store, const v1::BeginRequest& request, const Name& name,
                  CheckpointRow draft) {
  TK_ASSIGN_OR_RETURN(
      const bool is_repeat, store.catalog.Write([&](Transaction& tx) -> StatusOr<bool> {
        tx.DiscardChanges();
        if (FindByBeginKey(tx, draft.project, draft.begin_key)) return true;
        uint64_t stored_bytes = 0;
        for (const CheckpointRow& older : ListRun(tx, name, CheckpointState::kUploading))
          stored_bytes += older.stored_bytes;
        EndUploadsOf(tx, name);
        TK_RETURN_IF_ERROR(Admit(store, tx, request, name, draft, stored_bytes));
        return false;
      }));
  if (is_repeat) return OkStatus();
  TK_RETURN_IF_ERROR(store.catalog.Write([&](Transaction& tx) { EndUploadsOf(tx, name); }));
  // Admission tells whether what could not be deleted matters.
  Collect(store).IgnoreError();
  return OkStatus();
}

StatusOr<CheckpointRow> StoreManifest(Store& store, Attempt& attempt, const std::string& id,
                                      const std::string& object) {
  Status written = WriteObject(store.objects, attempt.name(), object);
  // The client will repeat the call, perhaps to another server.
  if (absl::IsUnavailable(written)) return written;
  TK_ASSIGN_OR_RETURN(
      CheckpointRow result, attempt.Conclude([&](Transaction& tx) -> StatusOr<CheckpointRow> {
        TK_ASSIGN_OR_RETURN(CheckpointRow upload, RequireUpload(tx, id, /*or_committed=*/true));
        if (upload.manifest_object) return upload;
        if (!written.ok()) {
          // The client never learns the id, so it could not abort.
          EndCheckpoint(tx, upload, "aborted because its manifest could not be stored");
          return upload;
        }
        TK_RETURN_IF_ERROR(attempt.Record(tx, upload, object.size()));
        upload.manifest_object = attempt.id();
        UpdateCheckpoint(tx, upload);
        return upload;
      }));
  if (!result.manifest_object) return written;
  return result;
}

}  // namespace

StatusOr<bool> ShouldCompress(v1::Compression requested, bool project_default) {
  if (!v1::Compression_IsValid(requested))
    return Invalid("unknown compression {}", static_cast<int>(requested));
  return requested == v1::COMPRESSION_UNSPECIFIED ? project_default
                                                  : requested == v1::COMPRESSION_ON;
}

StatusOr<std::optional<CheckpointRow>> FindReplaced(Transaction& tx, const CheckpointRow& upload) {
  const Name by_step = {upload.project, upload.run, Name::Version::kStep, upload.step};
  const Name by_tag = {upload.project, upload.run, Name::Version::kTag, 0, upload.tag};
  std::optional<CheckpointRow> replaced = ResolveName(tx, by_step);
  if (replaced && replaced->superseded) replaced.reset();
  if (!upload.overwrite && (replaced || ResolveName(tx, by_tag))) {
    return Error(StatusCode::kAlreadyExists,
                 "{} already exists; choose another version, or overwrite it",
                 (replaced ? by_step : by_tag).ToString());
  }
  if (replaced && replaced->sequence > upload.sequence) {
    return Error(StatusCode::kAlreadyExists, "{} was taken by a save that began after this one",
                 replaced->name());
  }
  return replaced;
}

Status Begin(Store& store, v1::BeginRequest request, Reply<v1::BeginResponse> reply) {
  TK_ASSIGN_OR_RETURN(const Name name, ParseName(request.name()));
  if (name.version == Name::Version::kLatest || name.version == Name::Version::kHealthy) {
    return Invalid("{} can only be read; save to a step or a tag, or to {} for the next step",
                   name.ToString(), name.RunName());
  }
  TK_RETURN_IF_ERROR(CheckRequestKey(request.key()));
  TK_ASSIGN_OR_RETURN(const auto layout, Layout::Create(std::move(*request.mutable_manifest()),
                                                        store.settings.segment_bytes));
  const std::string manifest_object = layout->Encode();
  CheckpointRow upload = DraftUpload(request, name, *layout, manifest_object);
  const uint64_t max_stored_bytes = upload.reserved_bytes;
  if (request.abort_older()) TK_RETURN_IF_ERROR(AbortOlder(store, request, name, upload));

  Attempt attempt(store, kManifestKind);
  const auto admit = [&](Transaction& tx) -> Status {
    if (const auto earlier = FindByBeginKey(tx, upload.project, upload.begin_key)) {
      TK_ASSIGN_OR_RETURN(upload, RequireUpload(tx, earlier->id, /*or_committed=*/true));
    } else {
      TK_RETURN_IF_ERROR(Admit(store, tx, request, name, upload));
    }
    if (!upload.manifest_object) attempt.Start(tx, upload);
    UpdateCheckpoint(tx, upload);
    return OkStatus();
  };
  Status admitted = store.catalog.Write(admit);
  // Retention may be due, and make the room.
  if (absl::IsResourceExhausted(admitted) && ApplyPolicy(store, name).ok() && Collect(store).ok())
    admitted = store.catalog.Write(admit);
  TK_RETURN_IF_ERROR(admitted);
  if (!upload.manifest_object) {
    TK_ASSIGN_OR_RETURN(upload, StoreManifest(store, attempt, upload.id, manifest_object));
  }
  store.layouts.Put(upload, layout);

  Pager pager(reply);
  pager.page().set_upload_id(upload.id);
  pager.page().set_name(upload.name());
  pager.page().set_reserved_bytes(max_stored_bytes);
  pager.page().set_lease_seconds(store.settings.lease.count());
  if (!request.omit_plan()) TK_RETURN_IF_ERROR(AddWholePlan(layout->plan, pager));
  return pager.Send();
}

}  // namespace tensorkeep::server
