#include "server/catalog/tables/segments.h"

namespace tensorkeep::server {

void InsertSegment(Transaction& tx, const SegmentRow& row) { tx.Insert("segments", row); }

Transaction::Later<SegmentRow> AskForSegment(Transaction& tx, const std::string& checkpoint,
                                             uint32_t number) {
  return tx.Ask<SegmentRow>("SELECT * FROM segments WHERE checkpoint = $1 AND number = $2",
                            checkpoint, number);
}

std::optional<SegmentRow> FindSegment(Transaction& tx, const std::string& checkpoint,
                                      uint32_t number) {
  return AskForSegment(tx, checkpoint, number).First();
}

std::vector<SegmentRow> ListSegments(Transaction& tx, const std::string& checkpoint, uint32_t first,
                                     uint32_t end) {
  return tx.All<SegmentRow>(
      "SELECT * FROM segments WHERE checkpoint = $1 AND number >= $2 AND number < $3 "
      "ORDER BY number",
      checkpoint, first, end);
}

SegmentTotals TotalsOfSegments(Transaction& tx, const std::string& checkpoint) {
  return tx
      .First<SegmentTotals>(R"sql(
SELECT COUNT(*) AS count, COALESCE(SUM(inf_count), 0) AS inf_count,
  COALESCE(SUM(pending_bytes), 0) AS pending_bytes
FROM segments WHERE checkpoint = $1)sql",
                            checkpoint)
      .value_or(SegmentTotals());
}

}  // namespace tensorkeep::server
