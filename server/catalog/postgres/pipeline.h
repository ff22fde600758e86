// One session of PostgreSQL, which takes any number of statements in one round trip.
#pragma once

#include <chrono>
#include <span>
#include <unordered_map>

#include "server/catalog/sql.h"

struct pg_conn;
struct pg_result;

namespace tensorkeep::server {

// Not thread-safe. After an error that reconnecting might mend, which is UNAVAILABLE, the session
// is closed.
class Pipeline {
 public:
  struct Step {
    std::string sql;
    // Must stay valid during Run.
    std::span<const SqlValue> parameters;
    // How long to wait for this step's result, once the previous one has come.
    std::chrono::seconds timeout;
  };

  Status Open(const std::string& url);
  // Also notices that the database has closed an idle session.
  bool IsOpen();
  bool IsInTransaction() const;

  // Returns each step's rows, or the first error. The steps after that one are skipped.
  StatusOr<std::vector<SqlResult>> Run(std::span<const Step> steps);
  // The index of the step at which the last Run timed out, if it did.
  std::optional<size_t> timed_out_step() const { return timed_out_step_; }

 private:
  // A result that has yet to come: that of a step, or that of preparing it under this key and name.
  struct Awaited {
    size_t step;
    std::string key;
    std::string name;
  };

  std::vector<Awaited> Send(std::span<const Step> steps);
  StatusOr<std::vector<SqlResult>> Receive(std::span<const Step> steps,
                                           std::span<const Awaited> awaited);
  // Returns false if no result has come within the timeout.
  bool WaitForResult(std::chrono::seconds timeout);
  Status ErrorOf(const pg_result* failed);

  std::unique_ptr<pg_conn, void (*)(pg_conn*)> connection_{nullptr, nullptr};
  // Maps statements to their names. The size is bounded, since values are always passed as
  // parameters.
  std::unordered_map<std::string, std::string> prepared_;
  uint64_t name_count_ = 0;
  // Behind a pooler nothing is prepared, since the session may change.
  bool is_pooled_ = false;
  std::optional<size_t> timed_out_step_;
};

}  // namespace tensorkeep::server
