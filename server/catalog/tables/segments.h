// The segments that each checkpoint or upload has.
#pragma once

#include <map>

#include "server/catalog/transaction.h"

namespace tensorkeep::server {

struct SegmentRow {
  std::string checkpoint;
  uint32_t number = 0;
  Hash object;
  uint32_t size = 0;
  uint32_t index_size = 0;
  Hash index_checksum;
  Hash digest_terms;
  uint64_t nan_count = 0;
  uint64_t inf_count = 0;
  // Absent for a segment that version 1 recorded.
  std::optional<Hash> remainder_terms;
  // While the checkpoint is an upload: the bytes that the segment takes, which the rows of the
  // upload and of its project still count as reserved. The upload's end charges them all at once.
  uint64_t pending_bytes = 0;
  // When the chunks that the segment borrows were last read and found sound, as of its own writing.
  int64_t borrowed_checked_ms = 0;

  static auto Columns() {
    using Row = SegmentRow;
    return std::tuple(TK_COLUMN(checkpoint), TK_COLUMN(number), TK_COLUMN(object), TK_COLUMN(size),
                      TK_COLUMN(index_size), TK_COLUMN(index_checksum), TK_COLUMN(digest_terms),
                      TK_COLUMN(nan_count), TK_COLUMN(inf_count), TK_COLUMN(remainder_terms),
                      TK_COLUMN(pending_bytes), TK_COLUMN(borrowed_checked_ms));
  }
};

void InsertSegment(Transaction& tx, const SegmentRow& row);
Transaction::Later<SegmentRow> AskForSegment(Transaction& tx, const std::string& checkpoint,
                                             uint32_t number);
std::optional<SegmentRow> FindSegment(Transaction& tx, const std::string& checkpoint,
                                      uint32_t number);
// Returns the checkpoint's segments with numbers from `first` up to `end`, sorted by number.
std::vector<SegmentRow> ListSegments(Transaction& tx, const std::string& checkpoint,
                                     uint32_t first = 0, uint32_t end = UINT32_MAX);

struct SegmentTotals {
  uint64_t count = 0;
  uint64_t inf_count = 0;
  uint64_t pending_bytes = 0;

  static auto Columns() {
    using Row = SegmentTotals;
    return std::tuple(TK_COLUMN(count), TK_COLUMN(inf_count), TK_COLUMN(pending_bytes));
  }
};

SegmentTotals TotalsOfSegments(Transaction& tx, const std::string& checkpoint);

}  // namespace tensorkeep::server
