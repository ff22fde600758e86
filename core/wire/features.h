// What a server may announce in GetServerInfoResponse.features.
#pragma once

#include <string_view>

namespace tensorkeep {

// The server supports the trash, ids as versions, origins, and v1::Job's options such as
// conditional commits.
inline constexpr std::string_view kHistoryFeature = "history";

// The server stores deltas, and answers ReadDifferences.
inline constexpr std::string_view kDeltasFeature = "deltas";

// The server knows BeginRequest.shards_from.
inline constexpr std::string_view kShardsFromFeature = "shards-from";

// The server knows DeleteRequest.steps.
inline constexpr std::string_view kStepRangesFeature = "step-ranges";

// Every call needs a token.
inline constexpr std::string_view kTokensFeature = "tokens";

// The server answers Watch and ListMetrics.
inline constexpr std::string_view kWatchFeature = "watch";

// The server answers Locate, so a client on its host can read stored chunks itself.
inline constexpr std::string_view kLocalReadsFeature = "local-reads";

// The server answers WriteShared, so a client on its host can send data through shared memory.
inline constexpr std::string_view kSharedWritesFeature = "shared-writes";

}  // namespace tensorkeep
