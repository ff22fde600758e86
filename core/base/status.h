// Errors, and the macros that pass them on.
#pragma once

#include <string_view>
#include <utility>

#include <absl/status/status.h>
#include <absl/status/statusor.h>
#include <fmt/core.h>

namespace tensorkeep {

using absl::OkStatus;
using absl::Status;
using absl::StatusCode;
using absl::StatusOr;

template <typename... Args>
Status Error(StatusCode code, fmt::format_string<Args...> format, Args&&... args) {
  return {code, fmt::format(format, std::forward<Args>(args)...)};
}

// Returns INVALID_ARGUMENT, the error for input that is malformed or exceeds a limit.
template <typename... Args>
Status Invalid(fmt::format_string<Args...> format, Args&&... args) {
  return Error(StatusCode::kInvalidArgument, format, std::forward<Args>(args)...);
}

template <typename... Args>
Status NotFound(fmt::format_string<Args...> format, Args&&... args) {
  return Error(StatusCode::kNotFound, format, std::forward<Args>(args)...);
}

// Returns DATA_LOSS, the error for bytes that differ from those that were written.
template <typename... Args>
Status Damaged(fmt::format_string<Args...> format, Args&&... args) {
  return Error(StatusCode::kDataLoss, format, std::forward<Args>(args)...);
}

std::string_view MessageOf(const Status& status);

// Returns an error with this code and message, and with the payloads of `error`.
Status Reword(const Status& error, StatusCode code, const std::string& message);

// Puts "`context`: " before an error's message, and keeps its code and payloads. OK stays OK.
Status Annotate(const Status& status, std::string_view context);

}  // namespace tensorkeep

#define TK_CONCAT_TOKENS(a, b) a##b
#define TK_CONCAT(a, b) TK_CONCAT_TOKENS(a, b)
#define TK_UNIQUE_NAME TK_CONCAT(tk_result_, __COUNTER__)

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are names and declarations.
#define TK_RETURN_IF_ERROR_VIA(status, ...)                                 \
  do {                                                                      \
    if (::absl::Status status = (__VA_ARGS__); !status.ok()) return status; \
  } while (false)

#define TK_ASSIGN_OR_RETURN_VIA(result, target, ...)   \
  auto result = (__VA_ARGS__);                         \
  if (!result.ok()) return std::move(result).status(); \
  target = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)

#define TK_RETURN_IF_ERROR(...) TK_RETURN_IF_ERROR_VIA(TK_UNIQUE_NAME, __VA_ARGS__)

// TK_ASSIGN_OR_RETURN(const int x, ReturnsStatusOrInt());
#define TK_ASSIGN_OR_RETURN(target, ...) \
  TK_ASSIGN_OR_RETURN_VIA(TK_UNIQUE_NAME, target, __VA_ARGS__)
