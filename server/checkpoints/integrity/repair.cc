#include "server/checkpoints/integrity/repair.h"

#include "core/base/text.h"
#include "core/format/objects.h"
#include "server/checkpoints/integrity/object_check.h"
#include "server/checkpoints/state/job_lease.h"
#include "tensorkeep/v1/manage.pb.h"

namespace tensorkeep::server {
namespace {

StatusOr<ExpectedObject> RequireLive(Store& store, const std::string& name) {
  if (name.empty()) return Invalid("the first message must name the object");
  return store.catalog().Read([&](Transaction& tx) -> StatusOr<ExpectedObject> {
    const std::optional<ObjectRow> row =
        FindObject(tx, Hash::FromHex(name.substr(0, name.find('.'))).value_or(Hash()));
    if (!row || row->state != ObjectState::kLive || ObjectName(row->id, row->kind) != name)
      return NotFound("no checkpoint needs the object {}", Quoted(name));
    return ExpectedObject(tx, *row);
  });
}

}  // namespace

Status Repair(Store& store, wire::Stream& requests) {
  v1::RepairRequest request;
  TK_ASSIGN_OR_RETURN(bool more, requests.Receive(request));
  TK_ASSIGN_OR_RETURN(const ExpectedObject expected, RequireLive(store, request.object()));
  std::string copy;
  while (more) {
    copy += request.data();
    if (copy.size() > expected.max_size())
      return Damaged("the copy of {} is too long", expected.name());
    TK_ASSIGN_OR_RETURN(more, requests.Receive(request));
  }
  TK_RETURN_IF_ERROR(Annotate(expected.Check(store, AsBytes(copy), /*is_foreign=*/true),
                              "the copy is damaged too"));

  // Hold off deletions. If the object were collected meanwhile, Replace would recreate it without a
  // row.
  TK_ASSIGN_OR_RETURN(const std::unique_ptr<JobLease> no_deletions_elsewhere,
                      JobLease::Take(store, kBackupJob, RandomHash().Hex()));
  const auto no_deletions_here = store.LockCollection();
  TK_RETURN_IF_ERROR(RequireLive(store, expected.name()).status());
  return store.objects().Replace(expected.name(), AsBytes(copy));
}

}  // namespace tensorkeep::server
