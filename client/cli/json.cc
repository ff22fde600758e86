#include "client/cli/json.h"

#include <nlohmann/json.hpp>

namespace tensorkeep::cli {

std::string JsonObject::EncodeText(std::string_view text) {
  // Escape everything but ASCII, so that no control character of any kind reaches a terminal.
  return nlohmann::json(text).dump(-1, ' ', /*ensure_ascii=*/true,
                                   nlohmann::json::error_handler_t::replace);
}

std::string JsonObject::EncodeFloat(double number) { return nlohmann::json(number).dump(); }

}  // namespace tensorkeep::cli
