// How checkpoints, blobs and projects appear in the output of several commands.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "client/cli/json.h"
#include "core/manifest/manifest.h"
#include "tensorkeep/v1/manage.pb.h"

namespace tensorkeep::cli {

JsonObject ToJson(const v1::CheckpointInfo& info);
JsonObject ToJson(const v1::ProjectUsage& project);
JsonObject& AddUsage(JsonObject& object, const v1::Usage& usage);

// Returns the entry's name, dtype, shape and logical size.
JsonObject ToJson(const Entry& entry);

// Joins the non-empty remarks with commas.
std::string JoinRemarks(std::vector<std::string> remarks);

// Returns text such as "3 NaN, marked bad", or "" if there is nothing to remark on.
std::string Remarks(const v1::CheckpointInfo& info);
std::string FormatNonFinite(uint64_t nan_count, uint64_t inf_count);
std::string FormatTags(const v1::CheckpointInfo& info);
std::string FormatMetrics(const v1::CheckpointInfo& info);

// Returns text such as "float32 [2, 3]".
std::string FormatType(const Entry& entry);

// Formats a time in the local time zone.
std::string FormatTime(int64_t unix_ms);

// Whether no quota, capacity or disk bounds the bytes that are available.
inline bool IsUnlimited(uint64_t available_bytes) { return available_bytes == INT64_MAX; }

}  // namespace tensorkeep::cli
