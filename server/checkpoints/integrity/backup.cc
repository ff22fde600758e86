// Objects never change, so a backup is one snapshot of the catalog and the objects that are live in
// it. Each object stays pinned until it is sent. Other servers cannot see the pins, so they delete
// nothing while the backup holds its lease.
#include "server/checkpoints/integrity/backup.h"

#include <algorithm>

#include "server/catalog/copy.h"
#include "server/catalog/tables/objects.h"
#include "server/checkpoints/integrity/object_check.h"
#include "server/checkpoints/state/job_lease.h"
#include "server/segments/object_io.h"

namespace tensorkeep::server {
namespace {

struct BackupSnapshot {
  struct Object {
    std::string path;
    Pins::Pin pin;
    // Absent if the caller already has the object.
    std::optional<ExpectedObject> expected;
  };
  std::string catalog;
  std::vector<Object> objects;
};

StatusOr<BackupSnapshot> TakeSnapshot(Store& store, const std::unordered_set<std::string>& have) {
  const auto no_deletions = store.LockCollection();
  return store.catalog().Read([&](Transaction& tx) -> StatusOr<BackupSnapshot> {
    std::vector<ObjectRow> live = ListObjects(tx, ObjectState::kLive);
    // Send commit records first, since a pinned record keeps all of its checkpoint's space from
    // being freed.
    std::ranges::partition(live, [](const ObjectRow& row) { return row.kind == kCommitKind; });
    BackupSnapshot snapshot;
    for (const ObjectRow& row : live) {
      BackupSnapshot::Object& object = snapshot.objects.emplace_back();
      object.path = fmt::format("{}/{}", kObjectsFolder, ObjectName(row.id, row.kind));
      object.pin = store.pins().Hold(row.id);
      if (!have.contains(object.path)) object.expected.emplace(tx, row);
    }
    TK_ASSIGN_OR_RETURN(snapshot.catalog, CopyCatalogToFile(tx));
    return snapshot;
  });
}

Status SendFile(std::string_view path, std::string_view bytes, bool checked,
                Reply<v1::BackupResponse> reply) {
  v1::BackupResponse part;
  part.set_path(std::string(path));
  part.set_size(bytes.size());
  part.set_checked(checked);
  do {
    const std::string_view data = bytes.substr(0, kMiB);
    bytes.remove_prefix(data.size());
    part.set_data(data.data(), data.size());
    part.set_checksum(HashOf(AsBytes(data)).Encode());
    TK_RETURN_IF_ERROR(reply(part));
    part.Clear();
  } while (!bytes.empty());
  return OkStatus();
}

// A damaged object is sent too, since its other chunks are still of use. The result is then
// DATA_LOSS, which describes the damage.
Status SendObject(Store& store, const ExpectedObject& expected, const std::string& path,
                  Reply<v1::BackupResponse> reply) {
  TK_ASSIGN_OR_RETURN(const uint64_t size, SizeOfObject(store.objects(), expected.name()));
  TK_ASSIGN_OR_RETURN(const std::string bytes, ReadObject(store.objects(), expected.name(), 0,
                                                          std::min(size, expected.max_size())));
  Status sound = expected.Check(store, AsBytes(bytes), /*is_foreign=*/false);
  if (!absl::IsDataLoss(sound)) TK_RETURN_IF_ERROR(sound);
  TK_RETURN_IF_ERROR(SendFile(path, bytes, /*checked=*/sound.ok(), reply));
  return sound;
}

}  // namespace

Status Backup(Store& store, const std::unordered_set<std::string>& have,
              Reply<v1::BackupResponse> send) {
  TK_ASSIGN_OR_RETURN(const std::unique_ptr<JobLease> lease,
                      JobLease::Take(store, kBackupJob, RandomHash().Hex()));
  const auto reply = [&](const v1::BackupResponse& part) {
    const Status kept = lease->KeepAlive();
    return kept.ok() ? send(part) : kept;
  };
  TK_ASSIGN_OR_RETURN(BackupSnapshot snapshot, TakeSnapshot(store, have));
  for (auto& [path, pin, expected] : snapshot.objects) {
    v1::BackupResponse remark;
    remark.set_path(path);
    remark.set_unchanged(!expected);
    if (expected) {
      const Status sent = SendObject(store, *expected, path, reply);
      if (!absl::IsDataLoss(sent)) TK_RETURN_IF_ERROR(sent);
      remark.set_damage(std::string(MessageOf(sent)));
    }
    if (remark.unchanged() || !remark.damage().empty()) TK_RETURN_IF_ERROR(reply(remark));
    pin.reset();
  }
  TK_RETURN_IF_ERROR(SendFile(kCatalogFile, snapshot.catalog, /*checked=*/false, reply));
  return SendFile(kFormatFile, FormatFileText(), /*checked=*/false, reply);
}

}  // namespace tensorkeep::server
