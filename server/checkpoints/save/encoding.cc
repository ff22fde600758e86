#include "server/checkpoints/save/encoding.h"

namespace tensorkeep::server {

StatusOr<SaveEncoding> SaveEncoding::Of(v1::Compression compression, v1::Deltas deltas,
                                        const ProjectRow& project) {
  if (!v1::Compression_IsValid(compression))
    return Invalid("unknown compression {}", static_cast<int>(compression));
  if (!v1::Deltas_IsValid(deltas))
    return Invalid("unknown choice of deltas {}", static_cast<int>(deltas));
  const bool has_deltas =
      deltas == v1::DELTAS_UNSPECIFIED ? project.delta : deltas == v1::DELTAS_ON;
  return SaveEncoding{.compress = compression == v1::COMPRESSION_UNSPECIFIED
                                      ? project.compress || has_deltas
                                      : compression == v1::COMPRESSION_ON,
                      .deltas = has_deltas};
}

StatusOr<std::string> ChooseDeltaBase(Transaction& tx, const Name& run,
                                      const v1::BeginRequest& request) {
  const auto is_usable = [&](const std::string& id) {
    const std::optional<CheckpointRow> row = id.empty() ? std::nullopt : FindCheckpoint(tx, id);
    return row && row->project == run.project && row->state == CheckpointState::kCommitted;
  };
  if (is_usable(request.base_id())) return request.base_id();
  if (!request.base_id().empty() && request.deltas() == v1::DELTAS_ON) {
    return Invalid(
        "the base for deltas must be a checkpoint of the project {}; copy it there first",
        run.project);
  }
  if (is_usable(request.job().branch_from())) return request.job().branch_from();
  if (const auto latest = ResolveName(tx, {run.project, run.run})) return latest->id;
  return is_usable(request.origin().parent_id()) ? request.origin().parent_id() : "";
}

}  // namespace tensorkeep::server
