#include "server/catalog/catalog.h"

#include <chrono>
#include <utility>

#include <absl/cleanup/cleanup.h>

#include "server/catalog/schema.h"
#include "server/catalog/tables/revisions.h"

namespace tensorkeep::server {
namespace {

thread_local CatalogCost cost_of_thread;

using Callbacks = std::vector<std::function<void()>>;

StatusOr<Callbacks> RunOn(SqlConnection& connection, Access access,
                          absl::FunctionRef<Status(Transaction&)> body) {
  Transaction tx(connection, access);
  // An appender sends its beginning along with its first statements, to save a round trip.
  if (access != Access::kAppend) tx.Flush();
  TK_RETURN_IF_ERROR(tx.status());
  const absl::Cleanup count = [&, start = std::chrono::steady_clock::now()] {
    const std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;
    ++cost_of_thread.transactions;
    cost_of_thread.round_trips += tx.round_trips();
    if (access == Access::kWrite) cost_of_thread.writing_seconds += took.count();
  };
  const Status result = body(tx);
  if (result.ok() && !tx.discarded()) {
    SealChanges(tx);
    tx.Commit();
  } else {
    tx.Flush();
  }
  // After a failed statement the body saw no rows, so the statement's error takes precedence.
  TK_RETURN_IF_ERROR(tx.status());
  TK_RETURN_IF_ERROR(result);
  if (!tx.discarded()) return tx.TakeCallbacks();
  connection.Rollback();
  return Callbacks();
}

}  // namespace

void Catalog::Pool::Add(std::unique_ptr<SqlConnection> connection, bool has_failed) {
  const std::scoped_lock lock(mutex_);
  idle_.insert(has_failed ? idle_.begin() : idle_.end(), std::move(connection));
  added_.notify_one();
}

std::unique_ptr<SqlConnection> Catalog::Pool::Take() {
  std::unique_lock lock(mutex_);
  // Without a limit, a queue behind a hung database would wait for one timeout after another.
  constexpr std::chrono::seconds kPoolTimeout{15};
  if (!added_.wait_for(lock, kPoolTimeout, [this] { return !idle_.empty(); })) return nullptr;
  std::unique_ptr<SqlConnection> connection = std::move(idle_.back());
  idle_.pop_back();
  return connection;
}

StatusOr<std::unique_ptr<Catalog>> Catalog::Open(const SqlConnector& connect, int appenders) {
  constexpr int kReaders = 4;
  auto catalog = std::make_unique<Catalog>();
  TK_ASSIGN_OR_RETURN(std::unique_ptr<SqlConnection> writer, connect(Access::kWrite));
  catalog->writer_.Add(std::move(writer));
  TK_RETURN_IF_ERROR(catalog->Write(MigrateSchema));
  for (int i = 0; i < kReaders; ++i) {
    TK_ASSIGN_OR_RETURN(std::unique_ptr<SqlConnection> reader, connect(Access::kRead));
    catalog->readers_.Add(std::move(reader));
  }
  for (int i = 0; i < appenders; ++i) {
    TK_ASSIGN_OR_RETURN(std::unique_ptr<SqlConnection> appender, connect(Access::kAppend));
    if (!appender) break;
    if (!catalog->appenders_) catalog->appenders_.emplace();
    catalog->appenders_->Add(std::move(appender));
  }
  return catalog;
}

CatalogCost Catalog::TakeCostOfThread() { return std::exchange(cost_of_thread, {}); }

Status Catalog::Run(Access access, absl::FunctionRef<Status(Transaction&)> body) {
  Pool& writers = access == Access::kAppend && appenders_ ? *appenders_ : writer_;
  Pool& pool = access == Access::kRead ? readers_ : writers;
  std::unique_ptr<SqlConnection> connection = pool.Take();
  if (!connection)
    return Error(StatusCode::kUnavailable, "the catalog: earlier transactions have not ended");
  StatusOr<Callbacks> callbacks;
  {
    const absl::Cleanup give_back = [&] {
      if (!callbacks.ok()) connection->Rollback();
      pool.Add(std::move(connection), absl::IsUnavailable(callbacks.status()));
    };
    callbacks = RunOn(*connection, access, body);
  }
  TK_RETURN_IF_ERROR(callbacks.status());
  for (const std::function<void()>& callback : *callbacks) callback();
  return OkStatus();
}

}  // namespace tensorkeep::server
