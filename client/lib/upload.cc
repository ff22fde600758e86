#include "client/lib/upload.h"

#include "client/lib/rpc/lease_keeper.h"
#include "client/lib/save/chunks.h"
#include "client/lib/save/renumbered_source.h"
#include "client/lib/save/segment_sender.h"
#include "core/base/parallel.h"
#include "core/wire/features.h"

namespace tensorkeep {
namespace {

template <typename Request>
Request RequestForUpload(const std::string& upload_id) {
  Request request;
  request.set_upload_id(upload_id);
  return request;
}

}  // namespace

Upload::Upload(std::shared_ptr<Connection> connection, std::string id,
               std::optional<uint32_t> lease_seconds)
    : connection_(std::move(connection)), id_(std::move(id)) {
  if (lease_seconds) lease_keeper_ = KeepLease(connection_, id_, *lease_seconds, kHeartbeat);
}

Upload::~Upload() {
  if (lease_keeper_.joinable())
    connection_->CallBestEffort(RequestForUpload<v1::AbortRequest>(id_)).IgnoreError();
}

StatusOr<uint64_t> Upload::Write(const Source& source, std::optional<uint32_t> writer,
                                 const SaveOptions& options) const {
  return Send(source, writer, options, /*copies_base=*/false);
}

StatusOr<uint64_t> Upload::WritePart(const Source& source, std::span<const uint32_t> blob_indexes,
                                     uint32_t writer, const SaveOptions& options) const {
  return Send(RenumberedSource(source, blob_indexes), writer, options, /*copies_base=*/false,
              blob_indexes);
}

StatusOr<uint64_t> Upload::Send(const Source& source, std::optional<uint32_t> writer,
                                const SaveOptions& options, bool copies_base,
                                std::span<const uint32_t> blob_indexes) const {
  auto request = RequestForUpload<v1::ListMissingRequest>(id_);
  if (writer) request.set_writer(*writer);
  TK_ASSIGN_OR_RETURN(const auto missing,
                      connection_->Ask<v1::ListMissingResponse>(request, options.control.stop));
  if (missing.segments().empty()) return 0;
  // A writer that does not own the upload renews the lease too, since the owner may have detached.
  // Only writer 0 needs to renew at the heartbeat rate.
  const auto longest_period =
      writer.value_or(0) == 0 ? kHeartbeat : std::chrono::milliseconds::max();
  const std::jthread lease_keeper =
      lease_keeper_.joinable()
          ? std::jthread()
          : KeepLease(connection_, id_, missing.lease_seconds(), longest_period);
  v1::ListChunksRequest for_writer;
  for_writer.set_checkpoint_id(missing.delta_base_id());
  if (writer) {
    for_writer.set_upload_id(id_);
    for_writer.set_writer(*writer);
  }
  TK_ASSIGN_OR_RETURN(Base base,
                      Base::Fetch(*connection_, options, missing.latest_id(), for_writer));
  std::optional<RenumberedSource> previous;
  if (options.previous && !missing.delta_base_id().empty() && !base.empty())
    previous.emplace(*options.previous, source.manifest(), blob_indexes);
  if (copies_base && (missing.delta_base_id().empty() || options.parent_id == base.id()))
    base.MarkAsOriginalOfCopy(missing.segments());

  uint64_t total_bytes = 0;
  for (const v1::Segment& segment : missing.segments()) total_bytes += BytesOf(segment);
  ProgressMeter meter(options.control, total_bytes);
  SharedWriter shared_writer(*connection_);
  const SegmentSender sender = {*connection_,
                                id_,
                                source,
                                base,
                                meter,
                                shared_writer,
                                missing.compressed(),
                                previous ? &*previous : nullptr};
  TK_ASSIGN_OR_RETURN(int streams, connection_->StreamCount(options.control.stop));
  TK_ASSIGN_OR_RETURN(const bool is_nearby,
                      connection_->OffersShortcut(kSharedWritesFeature, options.control.stop));
  // With no socket in the way, a stream spends much of its time waiting for the disk.
  if (is_nearby) streams += streams / 2;
  std::atomic<uint64_t> sent_bytes = 0;
  TK_RETURN_IF_ERROR(ParallelFor(missing.segments_size(), streams, options.control.stop,
                                 [&](size_t i, const std::stop_token& stop) -> Status {
                                   TK_ASSIGN_OR_RETURN(
                                       const uint64_t sent,
                                       sender.Send(missing.segments(static_cast<int>(i)), stop));
                                   sent_bytes += sent;
                                   return OkStatus();
                                 }));
  return sent_bytes.load();
}

StatusOr<v1::CheckpointInfo> Upload::Commit(const std::stop_token& stop) {
  TK_ASSIGN_OR_RETURN(const v1::CommitResponse response, CommitAndReport(stop));
  return response.checkpoint();
}

StatusOr<v1::CommitResponse> Upload::CommitAndReport(const std::stop_token& stop) {
  auto response =
      connection_->Ask<v1::CommitResponse>(RequestForUpload<v1::CommitRequest>(id_), stop);
  if (response.ok()) Detach();
  return response;
}

Status Upload::Abort(const std::stop_token& stop) {
  Detach();
  return connection_->Ask<v1::AbortResponse>(RequestForUpload<v1::AbortRequest>(id_), stop)
      .status();
}

void Upload::Detach() { lease_keeper_ = {}; }

}  // namespace tensorkeep
