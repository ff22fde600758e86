// What a server may announce in GetServerInfoResponse.features.
#pragma once

#include <string_view>

namespace tensorkeep {

// The trash, ids as versions, origins, and jobs' terms such as conditional commits.
inline constexpr std::string_view kHistoryFeature = "history";

}  // namespace tensorkeep
