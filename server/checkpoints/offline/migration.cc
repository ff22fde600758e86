#include "server/checkpoints/offline/migration.h"

#include <algorithm>
#include <future>

#include "server/catalog/copy.h"
#include "server/catalog/schema.h"
#include "server/catalog/tables/objects.h"
#include "server/checkpoints/integrity/verify.h"
#include "server/segments/object_io.h"

namespace tensorkeep::server {
namespace {

Status CopyObject(ObjectStore& from, ObjectStore& to, const std::string& name) {
  const StatusOr<uint64_t> size = SizeOfObject(from, name);
  // Skip a missing object. The final verification reports the checkpoints that lack it.
  if (absl::IsDataLoss(size.status())) return OkStatus();
  TK_RETURN_IF_ERROR(size.status());
  const StatusOr<uint64_t> size_of_copy = SizeOfObject(to, name);
  // Trust an existing copy only in a remote store. A local one of the right size may not have been
  // synced.
  if (to.is_remote() && size_of_copy == size) return OkStatus();
  if (size_of_copy.ok()) TK_RETURN_IF_ERROR(to.Delete({&name, 1}));

  TK_ASSIGN_OR_RETURN(const std::unique_ptr<ObjectReader> reader, from.Open(name));
  TK_ASSIGN_OR_RETURN(const std::unique_ptr<ObjectWriter> writer, to.Create(name, *size));
  for (uint64_t done = 0; done < *size; done += kMiB) {
    TK_ASSIGN_OR_RETURN(const MutableBytes room, writer->Reserve(std::min(kMiB, *size - done)));
    TK_RETURN_IF_ERROR(reader->ReadAt(done, room));
    writer->Advance(room.size());
  }
  return writer->Finish();
}

Status CopyObjects(ObjectStore& from, ObjectStore& to, std::span<const ObjectRow> objects) {
  constexpr size_t kThreads = 8;
  std::vector<std::future<Status>> shares;
  shares.reserve(kThreads);
  for (size_t first = 0; first < kThreads; ++first) {
    shares.push_back(std::async(std::launch::async, [&, first]() -> Status {
      for (size_t i = first; i < objects.size(); i += kThreads)
        TK_RETURN_IF_ERROR(CopyObject(from, to, ObjectName(objects[i].id, objects[i].kind)));
      return OkStatus();
    }));
  }
  Status first_error;
  for (std::future<Status>& share : shares) first_error.Update(share.get());
  return first_error;
}

}  // namespace

Status Migrate(Store& from, Store& to,
               const std::function<void(const CheckpointRow&)>& on_checked) {
  TK_RETURN_IF_ERROR(to.catalog().Read(CheckIsEmpty));
  TK_ASSIGN_OR_RETURN(std::vector<ObjectRow> live, from.catalog().Read([](Transaction& tx) {
    return ListObjects(tx, ObjectState::kLive);
  }));
  // Copy the commit records last, so that none exists before its data.
  const auto records =
      std::ranges::partition(live, [](const ObjectRow& row) { return row.kind != kCommitKind; });
  TK_RETURN_IF_ERROR(CopyObjects(from.objects(), to.objects(), {live.begin(), records.begin()}));
  TK_RETURN_IF_ERROR(CopyObjects(from.objects(), to.objects(), records));

  std::vector<CheckpointRow> committed;
  TK_RETURN_IF_ERROR(from.catalog().Read([&](Transaction& old) {
    committed = ListInState(old, CheckpointState::kCommitted);
    return to.catalog().Write([&](Transaction& tx) -> Status {
      TK_RETURN_IF_ERROR(CheckIsEmpty(tx));
      CopyCatalog(old, tx);
      Journal::StartOver(tx, LatestRevision(tx));
      return old.status();
    });
  }));

  TK_RETURN_IF_ERROR(
      Annotate(to.journal().Flush(), "all is copied, and a server will write its journal"));

  for (const CheckpointRow& row : committed) {
    SharedChunks none;
    const StatusOr<CheckpointRow> checked =
        CheckAndRecord(to, row.id, none, [](const v1::VerifyResponse&) { return OkStatus(); });
    TK_RETURN_IF_ERROR(Annotate(checked.status(),
                                "all is copied, but not checked; `tensorkeep verify` does that"));
    on_checked(*checked);
  }
  return OkStatus();
}

}  // namespace tensorkeep::server
