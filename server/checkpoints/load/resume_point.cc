#include "server/checkpoints/load/resume_point.h"

#include "server/catalog/tables/history.h"
#include "server/checkpoints/state/describe.h"
#include "server/checkpoints/state/lookups.h"

namespace tensorkeep::server {
namespace {

Status ChooseLatest(Transaction& tx, const CheckpointRow& latest,
                    v1::GetResumePointResponse& response) {
  constexpr int kMostPassedOver = 8;
  const std::optional<CheckpointRow> chosen = FindRestorable(tx, RunOf(latest));
  if (!chosen) {
    // The error must not be NOT_FOUND, which a caller would take to mean a new run.
    return Error(latest.damaged() ? StatusCode::kDataLoss : StatusCode::kFailedPrecondition,
                 "every checkpoint of {} is marked bad or damaged; name one, such as {}, to "
                 "restore it anyway",
                 RunOf(latest).RunName(), latest.name());
  }
  *response.mutable_checkpoint() = DescribeCheckpoint(tx, *chosen);
  for (std::optional<CheckpointRow> row = latest;
       row && row->id != chosen->id && response.passed_over_size() < kMostPassedOver;
       row = FindPrevious(tx, *row)) {
    *response.add_passed_over() = DescribeCheckpoint(tx, *row);
  }
  return OkStatus();
}

}  // namespace

StatusOr<v1::GetResumePointResponse> GetResumePoint(Store& store,
                                                    const v1::GetResumePointRequest& request) {
  using Version = Name::Version;
  TK_ASSIGN_OR_RETURN(const Name name, ParseName(request.name()));
  return store.catalog().Read([&](Transaction& tx) -> StatusOr<v1::GetResumePointResponse> {
    v1::GetResumePointResponse response;
    response.set_head(FindHead(tx, name).value_or(HeadRow()).head);
    const bool may_be_new = name.version == Version::kNone || name.version == Version::kHealthy;
    if (may_be_new && !ResolveName(tx, {name.project, name.run})) return response;

    TK_ASSIGN_OR_RETURN(const CheckpointRow row, RequireNamed(tx, name));
    if (name.version == Version::kNone || name.version == Version::kLatest) {
      TK_RETURN_IF_ERROR(ChooseLatest(tx, row, response));
    } else {
      *response.mutable_checkpoint() = DescribeCheckpoint(tx, row);
    }
    return response;
  });
}

}  // namespace tensorkeep::server
