// The database of names, reservations and references.
#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <optional>
#include <type_traits>
#include <vector>

#include <absl/functional/function_ref.h>

#include "server/catalog/sql.h"
#include "server/catalog/transaction.h"

namespace tensorkeep::server {

struct CatalogCost {
  uint64_t transactions = 0;
  uint64_t round_trips = 0;
  // The time spent in Write transactions, during which no other could begin on any server.
  double writing_seconds = 0;
};

// Safe to use from several threads. Readers never wait for the writer. Transactions do not nest.
class Catalog {
 public:
  static constexpr int kDefaultAppenders = 16;

  // Creates the tables, or brings them up to date. Up to `appenders` Append transactions run at
  // once, if the database allows that.
  static StatusOr<std::unique_ptr<Catalog>> Open(const SqlConnector& connect,
                                                 int appenders = kDefaultAppenders);

  // Returns the cost of the calling thread's transactions since it last called this.
  static CatalogCost TakeCostOfThread();

  // Runs `body` in a transaction, which commits unless it returns an error. The body returns a
  // Status, a StatusOr, a plain value or nothing.
  template <typename Body>
  auto Write(Body body) {
    return Transact(Access::kWrite, body);
  }
  // For the transactions of segments, which run beside all others; tables/locks.h has their rules.
  // The body must change nothing that the journal records.
  template <typename Body>
  auto Append(Body body) {
    return Transact(Access::kAppend, body);
  }
  template <typename Body>
  auto Read(Body body) {
    return Transact(Access::kRead, body);
  }

 private:
  class Pool {
   public:
    // A connection that has just failed is the last to be taken again.
    void Add(std::unique_ptr<SqlConnection> connection, bool has_failed = false);
    // Returns an idle connection, or null if none becomes idle before a timeout.
    std::unique_ptr<SqlConnection> Take();

   private:
    std::mutex mutex_;
    std::condition_variable added_;
    std::vector<std::unique_ptr<SqlConnection>> idle_;
  };

  template <typename Body>
  auto Transact(Access access, Body& body) {
    using Result = std::invoke_result_t<Body, Transaction&>;
    if constexpr (std::is_void_v<Result>) {
      return Run(access, [&](Transaction& tx) {
        body(tx);
        return OkStatus();
      });
    } else if constexpr (std::is_same_v<Result, Status>) {
      return Run(access, body);
    } else {
      std::conditional_t<requires(Result result) { result.status(); }, Result, StatusOr<Result>>
          result;
      const Status status = Run(access, [&](Transaction& tx) {
        result = decltype(result)(body(tx));
        return result.status();
      });
      if (!status.ok()) result = status;
      return result;
    }
  }

  Status Run(Access access, absl::FunctionRef<Status(Transaction&)> body);

  // The writer is declared first, so that it closes last and checkpoints the write-ahead log.
  Pool writer_;
  Pool readers_;
  std::optional<Pool> appenders_;
};

}  // namespace tensorkeep::server
