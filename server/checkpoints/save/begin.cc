#include "server/checkpoints/save/begin.h"

#include "core/base/text.h"
#include "server/catalog/tables/history.h"
#include "server/catalog/tables/labels.h"
#include "server/checkpoints/lifecycle/collector.h"
#include "server/checkpoints/lifecycle/policies.h"
#include "server/checkpoints/lifecycle/removal.h"
#include "server/checkpoints/save/attempt.h"
#include "server/checkpoints/save/encoding.h"
#include "server/checkpoints/save/make_room.h"
#include "server/checkpoints/save/place.h"
#include "server/checkpoints/save/resumption.h"
#include "server/checkpoints/state/label_checks.h"
#include "server/checkpoints/state/lookups.h"
#include "server/checkpoints/stored/stored_checkpoint.h"
#include "server/segments/object_io.h"

namespace tensorkeep::server {
namespace {

Status CheckBeginRequest(const v1::BeginRequest& request, const Name& name) {
  using Version = Name::Version;
  if (name.version == Version::kLatest || name.version == Version::kHealthy ||
      name.version == Version::kId) {
    return Invalid("{} can only be read; save to a step or a tag, or to {} for the next step",
                   name.ToString(), name.RunName());
  }
  TK_RETURN_IF_ERROR(CheckRequestKey(request.key()));
  TK_RETURN_IF_ERROR(CheckOrigin(request.origin()));
  const v1::Job& terms = request.job();
  TK_RETURN_IF_ERROR(CheckJobId(terms.id()));
  if (terms.conditional() && terms.id().empty())
    return Invalid("a conditional save needs a job's id");
  for (const std::string& id : {terms.head(), terms.branch_from(), request.base_id()}) {
    if (!id.empty() && !Hash::FromHex(id)) return Invalid("{} is not 32 hex digits", Quoted(id));
  }
  return ParsePolicy(terms.policy()).status();
}

// Completes a manifest with the shards of the checkpoint that the request names.
Status CopyShards(Store& store, const std::string& project, v1::BeginRequest& request) {
  if (!request.manifest().shards().empty())
    return Invalid("a manifest that takes its shards from a checkpoint may not list any");
  const std::string& id = request.shards_from();
  TK_ASSIGN_OR_RETURN(
      const std::optional<CheckpointRow> row,
      store.catalog().Read([&](Transaction& tx) { return FindCheckpoint(tx, id); }));
  if (!row || row->project != project || !row->is_kept()) return NoSuchCheckpoint(id);
  const auto layout = StoredCheckpoint(store, *row).GetLayout();
  if (absl::IsDataLoss(layout.status())) return NotFound("{}", MessageOf(layout.status()));
  TK_RETURN_IF_ERROR(layout.status());
  *request.mutable_manifest()->mutable_shards() = (*layout)->manifest.shards();
  return OkStatus();
}

// Fills in the fields of an upload's row that do not depend on the catalog.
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
      .job = request.job().id(),
      .conditional = request.job().conditional(),
      .host = request.origin().host(),
      .user = request.origin().user(),
      .world_size = request.origin().world_size(),
      .parent = request.origin().parent(),
      .parent_id = request.origin().parent_id(),
      .reserved_bytes = layout.MaxStoredBytes(),
  };
  // A retry must have the same name and manifest too. A request whose stream ended early has
  // another manifest, and so does not match.
  const std::string key =
      fmt::format("{} {} {}", name.ToString(), draft.manifest_checksum.Hex(), request.key());
  draft.begin_key = request.key().empty() ? draft.id : HashOf(AsBytes(key)).Hex();
  draft.resume_key = ResumeKeyOf(request, draft.manifest_checksum);
  FillRowFromLayout(layout, draft);
  return draft;
}

// Gives the draft its step and its reservation, or refuses it.
Status Admit(Store& store, Transaction& tx, const v1::BeginRequest& request, const Name& name,
             CheckpointRow& upload) {
  v1::Job terms = request.job();
  if (terms.conditional() && !terms.has_head())
    terms.set_head(FindHead(tx, name).value_or(HeadRow()).head);
  TK_RETURN_IF_ERROR(CheckNoConflict(tx, upload, terms));
  AbortOtherUploads(store, tx, name, request);
  upload.sequence = LastSequence(tx, name) + 1;
  const auto find_place = [&]() -> Status {
    TakeBranch(tx, upload, terms);
    if (name.version != Name::Version::kStep) {
      TK_ASSIGN_OR_RETURN(upload.step, NextStep(tx, name, request));
    }
    return CheckPlace(tx, upload, terms).status();
  };
  // Only the commit takes the branch for good, so here its changes are rolled back.
  TK_RETURN_IF_ERROR(terms.branch_from().empty() ? find_place() : tx.Rehearse(find_place));

  const ProjectRow project = GetProject(tx, name.project);
  TK_ASSIGN_OR_RETURN(const SaveEncoding encoding,
                      SaveEncoding::Of(request.compression(), request.deltas(), project));
  upload.compress = encoding.compress;
  if (encoding.deltas) {
    TK_ASSIGN_OR_RETURN(upload.delta_base, ChooseDeltaBase(tx, name, request));
  }
  TK_RETURN_IF_ERROR(SetMetrics(tx, upload.id, request.metrics()));
  // Check this last, so that room is made only for a save that passes every other check.
  TK_RETURN_IF_ERROR(CheckFits(store, tx, upload, Reclaiming::kNothing));

  upload.began_ms = tx.now_ms();
  AddProjectIfNew(tx, name.project);
  InsertCheckpoint(tx, upload);
  if (request.has_job()) InsertJobTerms(tx, upload.id, terms);
  for (const v1::Origin::Note& note : request.origin().notes())
    SetNote(tx, upload.id, {note.name(), note.value()});
  return OkStatus();
}

StatusOr<CheckpointRow> StoreManifest(Store& store, Attempt& attempt, const std::string& id,
                                      const std::string& object) {
  Status written = WriteObject(store.objects(), attempt.name(), object);
  // Keep the upload, since the client will retry the call, perhaps on another server.
  if (absl::IsUnavailable(written)) return written;
  TK_ASSIGN_OR_RETURN(
      CheckpointRow result, attempt.Conclude([&](Transaction& tx) -> StatusOr<CheckpointRow> {
        TK_ASSIGN_OR_RETURN(CheckpointRow upload, RequireUpload(tx, id, /*or_committed=*/true));
        if (upload.manifest_object) return upload;
        if (!written.ok()) {
          // The client never learns the id, so it could not abort.
          AbortUpload(store, tx, upload, "aborted because its manifest could not be stored");
          return upload;
        }
        TK_RETURN_IF_ERROR(attempt.Record(tx, upload, object.size()));
        upload.manifest_object = attempt.id();
        UpdateCheckpoint(tx, upload, &CheckpointRow::manifest_object);
        return upload;
      }));
  if (!result.manifest_object) return written;
  return result;
}

}  // namespace

Status Begin(Store& store, v1::BeginRequest request, Reply<v1::BeginResponse> reply) {
  TK_ASSIGN_OR_RETURN(const Name name, ParseName(request.name()));
  TK_RETURN_IF_ERROR(CheckBeginRequest(request, name));
  if (!request.shards_from().empty()) TK_RETURN_IF_ERROR(CopyShards(store, name.project, request));
  TK_ASSIGN_OR_RETURN(const auto layout, Layout::Create(std::move(*request.mutable_manifest()),
                                                        store.settings().segment_bytes));
  const std::string manifest_object = layout->Encode();
  CheckpointRow upload = DraftUpload(request, name, *layout, manifest_object);
  const uint64_t max_stored_bytes = upload.reserved_bytes;

  if (request.resume()) TK_RETURN_IF_ERROR(TakeOverDeadUpload(store, upload));

  Attempt attempt(store, kManifestKind);
  const auto admit = [&](Transaction& tx) -> Status {
    if (const auto earlier = FindByBeginKey(tx, upload.project, upload.begin_key)) {
      TK_ASSIGN_OR_RETURN(upload, RequireUpload(tx, earlier->id, /*or_committed=*/true));
    } else {
      TK_RETURN_IF_ERROR(Admit(store, tx, request, name, upload));
    }
    if (!upload.manifest_object) attempt.Start(tx, upload);
    return OkStatus();
  };
  Status admitted = store.catalog().Write(admit);
  // Another save may take the room that was made for this one.
  constexpr int kMostRounds = 64;
  for (int round = 0; absl::IsResourceExhausted(admitted) && round < kMostRounds; ++round) {
    TK_RETURN_IF_ERROR(MakeRoom(store, upload, request));
    const Status collected = Collect(store);
    admitted = store.catalog().Write(admit);
    // A failure to collect matters only if the save still does not fit.
    if (absl::IsResourceExhausted(admitted))
      TK_RETURN_IF_ERROR(Annotate(collected, "the room for this save could not be freed"));
  }
  TK_RETURN_IF_ERROR(admitted);
  const bool is_new = !upload.manifest_object;
  if (is_new) {
    TK_ASSIGN_OR_RETURN(upload, StoreManifest(store, attempt, upload.id, manifest_object));
  }
  store.layouts().Put(upload, layout);

  Pager pager(reply);
  pager.page().set_upload_id(upload.id);
  pager.page().set_name(upload.name());
  pager.page().set_reserved_bytes(max_stored_bytes);
  pager.page().set_lease_seconds(store.settings().lease.count());
  if (request.resume() && !is_new && !upload.committed_ms)
    TK_RETURN_IF_ERROR(AddStoredSegments(store, upload, layout->plan, pager));
  if (!request.omit_plan()) TK_RETURN_IF_ERROR(AddWholePlan(layout->plan, pager));
  return pager.Send();
}

}  // namespace tensorkeep::server
