// What a server may announce in GetServerInfoResponse.features.
#pragma once

#include <string_view>

namespace tensorkeep {

// The server supports the trash, ids as versions, origins, and v1::Job's options such as
// conditional commits.
inline constexpr std::string_view kHistoryFeature = "history";

}  // namespace tensorkeep
