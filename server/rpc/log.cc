#include "server/rpc/log.h"

#include <absl/time/time.h>
#include <nlohmann/json.hpp>
#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>

#include "core/base/hash.h"
#include "core/base/text.h"

namespace tensorkeep::server {
namespace {

constexpr char kAuditLogger[] = "audit";

thread_local const RequestScope* current_request = nullptr;

// spdlog formats a line on the thread that logs it.
class LineFormatter final : public spdlog::formatter {
 public:
  explicit LineFormatter(bool json) : json_(json) {}

  void format(const spdlog::details::log_msg& entry, spdlog::memory_buf_t& out) override {
    const std::string time =
        absl::FormatTime("%Y-%m-%dT%H:%M:%E3SZ", absl::FromChrono(entry.time), absl::UTCTimeZone());
    const std::string level = fmt::to_string(entry.logger_name == kAuditLogger
                                                 ? entry.logger_name
                                                 : spdlog::level::to_string_view(entry.level));
    const std::string message = Printable({entry.payload.data(), entry.payload.size()});
    if (json_) {
      nlohmann::ordered_json line = {{"time", time}, {"level", level}, {"message", message}};
      if (current_request != nullptr) line["request"] = current_request->id();
      fmt::format_to(std::back_inserter(out), "{}\n", line.dump());
    } else {
      const std::string request =
          current_request == nullptr ? "" : "[" + current_request->id() + "] ";
      fmt::format_to(std::back_inserter(out), "{} {} {}{}\n", time, level, request, message);
    }
  }

  std::unique_ptr<spdlog::formatter> clone() const override {
    return std::make_unique<LineFormatter>(json_);
  }

 private:
  const bool json_;
};

}  // namespace

StatusOr<std::string> ParseLogLevel(std::string_view text) {
  if (text == "debug" || text == "info" || text == "warn" || text == "error")
    return std::string(text);
  return Invalid("{} is not a level; choose from debug, info, warn, error", Quoted(text));
}

StatusOr<std::string> ParseLogFormat(std::string_view text) {
  if (text == "text" || text == "json") return std::string(text);
  return Invalid("{} is neither text nor json", Quoted(text));
}

void StartLogging(const std::string& level, std::string_view format) {
  spdlog::set_default_logger(spdlog::stderr_logger_mt("tensorkeep"));
  spdlog::stderr_logger_mt(kAuditLogger);
  spdlog::set_formatter(std::make_unique<LineFormatter>(format == "json"));
  spdlog::default_logger()->set_level(spdlog::level::from_str(level));
}

void LogAudit(std::string_view line) {
  if (const std::shared_ptr<spdlog::logger> audit = spdlog::get(kAuditLogger))
    audit->info("{}", line);
}

RequestScope::RequestScope() : id_(RandomHash().Hex().substr(0, 12)) { current_request = this; }

RequestScope::~RequestScope() { current_request = nullptr; }

}  // namespace tensorkeep::server
