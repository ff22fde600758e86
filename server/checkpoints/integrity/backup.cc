// Objects never change, so a backup is one snapshot of the catalog and the objects that are live in
// it. Each stays pinned until it is sent; other servers know nothing of pins, and delete nothing
// while the backup holds its lease.
#include "server/checkpoints/integrity/backup.h"

#include <algorithm>

#include "server/catalog/copy.h"
#include "server/catalog/object_tables.h"
#include "server/checkpoints/state/job_lease.h"
#include "server/objects/read_ahead.h"
#include "server/segments/format.h"

namespace tensorkeep::server {
namespace {

struct BackupSnapshot {
  std::string catalog;
  std::vector<std::pair<std::string, Pins::Pin>> objects;
};

StatusOr<BackupSnapshot> TakeSnapshot(Store& store) {
  const auto no_deletions = store.LockCollection();
  return store.catalog().Read([&](Transaction& tx) -> StatusOr<BackupSnapshot> {
    std::vector<ObjectRow> live = ListObjects(tx, ObjectState::kLive);
    // A pinned record holds back all of its checkpoint's space, so those go first.
    std::ranges::partition(live, [](const ObjectRow& row) { return row.kind == kCommitKind; });
    BackupSnapshot snapshot;
    for (const ObjectRow& row : live)
      snapshot.objects.emplace_back(ObjectName(row.id, row.kind), store.pins().Hold(row.id));
    TK_ASSIGN_OR_RETURN(snapshot.catalog, CopyCatalogToFile(tx));
    return snapshot;
  });
}

Status SendFile(std::string_view path, uint64_t size,
                absl::FunctionRef<Status(uint64_t offset, MutableBytes)> read,
                Reply<v1::BackupResponse> reply) {
  v1::BackupResponse part;
  part.set_path(std::string(path));
  part.set_size(size);
  uint64_t sent = 0;
  do {
    part.mutable_data()->resize(std::min(kMiB, size - sent));
    TK_RETURN_IF_ERROR(read(sent, AsMutableBytes(*part.mutable_data())));
    part.set_checksum(HashOf(AsBytes(part.data())).Encode());
    TK_RETURN_IF_ERROR(reply(part));
    sent += part.data().size();
    part.clear_path();
    part.clear_size();
  } while (sent < size);
  return OkStatus();
}

Status SendText(std::string_view path, std::string_view text, Reply<v1::BackupResponse> reply) {
  const auto read = [&](uint64_t offset, MutableBytes into) {
    CopyBytes(AsBytes(text.substr(offset, into.size())), into);
    return OkStatus();
  };
  return SendFile(path, text.size(), read, reply);
}

Status SendObject(ObjectStore& objects, const std::string& name, const std::string& path,
                  Reply<v1::BackupResponse> reply) {
  TK_ASSIGN_OR_RETURN(const std::unique_ptr<ObjectReader> object, objects.Open(name));
  TK_ASSIGN_OR_RETURN(const uint64_t size, object->Size());
  ReadAhead ahead(objects);
  for (uint64_t offset = 0; offset < size; offset += kMiB)
    ahead.Expect(name, offset, std::min(kMiB, size - offset));
  const auto read = [&](uint64_t offset, MutableBytes into) -> Status {
    TK_ASSIGN_OR_RETURN(const bool taken, ahead.Take(name, offset, into));
    return taken ? OkStatus() : object->ReadAt(offset, into);
  };
  return SendFile(path, size, read, reply);
}

}  // namespace

Status Backup(Store& store, const std::unordered_set<std::string>& have,
              Reply<v1::BackupResponse> send) {
  TK_ASSIGN_OR_RETURN(const std::unique_ptr<JobLease> lease,
                      JobLease::Take(store, kBackupJob, RandomHash().Hex()));
  const auto reply = [&](const v1::BackupResponse& part) {
    const Status kept = lease->Keep();
    return kept.ok() ? send(part) : kept;
  };
  TK_ASSIGN_OR_RETURN(BackupSnapshot snapshot, TakeSnapshot(store));
  for (auto& [name, pin] : snapshot.objects) {
    v1::BackupResponse remark;
    remark.set_path(fmt::format("{}/{}", kObjectsFolder, name));
    remark.set_unchanged(have.contains(remark.path()));
    if (!remark.unchanged()) {
      const Status sent =
          MissingIsDamage(SendObject(store.objects(), name, remark.path(), reply), name);
      if (!absl::IsDataLoss(sent)) TK_RETURN_IF_ERROR(sent);
      remark.set_damage(std::string(MessageOf(sent)));
    }
    if (remark.unchanged() || !remark.damage().empty()) TK_RETURN_IF_ERROR(reply(remark));
    pin.reset();
  }
  TK_RETURN_IF_ERROR(SendText(kCatalogFile, snapshot.catalog, reply));
  return SendText(kFormatFile, FormatFileText(), reply);
}

}  // namespace tensorkeep::server
