// The server's log, on standard error. Each line that a call causes has that call's id.
#pragma once

#include <string>
#include <string_view>

#include "core/base/status.h"

namespace tensorkeep::server {

// A level is "debug", "info", "warn" or "error". A format is "text" or "json".
StatusOr<std::string> ParseLogLevel(std::string_view text);
StatusOr<std::string> ParseLogFormat(std::string_view text);

// Must be called before any thread starts. Control characters are escaped in either format.
void StartLogging(const std::string& level, std::string_view format);

// Writes an audit line, whatever the log level.
void LogAudit(std::string_view line);

// While a RequestScope exists, the lines that its thread logs carry its id.
class RequestScope {
 public:
  RequestScope();
  RequestScope(const RequestScope&) = delete;
  RequestScope& operator=(const RequestScope&) = delete;
  ~RequestScope();

  const std::string& id() const { return id_; }

 private:
  const std::string id_;
};

}  // namespace tensorkeep::server
