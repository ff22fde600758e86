// Sending one segment.
#pragma once

#include <cstdint>
#include <stop_token>
#include <string>

#include "client/lib/local/shared_write.h"
#include "client/lib/progress_meter.h"
#include "client/lib/rpc/connection.h"
#include "client/lib/save/reuse.h"

namespace tensorkeep {

// Safe to use from several threads.
struct SegmentSender {
  // Sends the segment, and returns the bytes of data sent over all attempts. When it returns, even
  // with an error, gRPC no longer refers to the source's memory.
  StatusOr<uint64_t> Send(const v1::Segment& segment, const std::stop_token& stop) const;

  Connection& connection;
  const std::string& upload_id;
  const Source& source;
  const Base& base;
  ProgressMeter& meter;
  SharedWriter& shared_writer;
  // Whether the server takes compressed chunks for this upload.
  bool may_compress;
  // What the writer saved before, or null unless the server takes differences from `base`.
  const Source* previous;
};

}  // namespace tensorkeep
