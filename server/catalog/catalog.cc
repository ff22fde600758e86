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
  TK_ASSIGN_OR_RETURN(const int64_t now_ms, connection.Begin(access));
  const absl::Cleanup count = [access, start = std::chrono::steady_clock::now()] {
    const std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;
    ++cost_of_thread.transactions;
    if (access == Access::kWrite) cost_of_thread.writing_seconds += took.count();
  };
  Transaction tx(connection, now_ms);
  const Status result = body(tx);
  if (result.ok() && !tx.discarded()) SealChanges(tx);
  // After a failed statement the body saw no rows, so the statement's error takes precedence.
  TK_RETURN_IF_ERROR(tx.status());
  TK_RETURN_IF_ERROR(result);
  if (tx.discarded()) {
    connection.Rollback();
    return Callbacks();
  }
  TK_RETURN_IF_ERROR(connection.Commit());
  return tx.TakeCallbacks();
}

}  // namespace

void Catalog::Pool::Add(std::unique_ptr<SqlConnection> connection) {
  const std::scoped_lock lock(mutex_);
  idle_.push_back(std::move(connection));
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

StatusOr<std::unique_ptr<Catalog>> Catalog::Open(const SqlConnector& connect) {
  constexpr int kReaders = 4;
  auto catalog = std::make_unique<Catalog>();
  TK_ASSIGN_OR_RETURN(std::unique_ptr<SqlConnection> writer, connect(Access::kWrite));
  catalog->writer_.Add(std::move(writer));
  TK_RETURN_IF_ERROR(catalog->Write(MigrateSchema));
  for (int i = 0; i < kReaders; ++i) {
    TK_ASSIGN_OR_RETURN(std::unique_ptr<SqlConnection> reader, connect(Access::kRead));
    catalog->readers_.Add(std::move(reader));
  }
  return catalog;
}

CatalogCost Catalog::TakeCostOfThread() { return std::exchange(cost_of_thread, {}); }

Status Catalog::Run(Access access, absl::FunctionRef<Status(Transaction&)> body) {
  Pool& pool = access == Access::kWrite ? writer_ : readers_;
  std::unique_ptr<SqlConnection> connection = pool.Take();
  if (!connection)
    return Error(StatusCode::kUnavailable, "the catalog: earlier transactions have not ended");
  Callbacks callbacks;
  {
    bool committed = false;
    const absl::Cleanup give_back = [&] {
      if (!committed) connection->Rollback();
      pool.Add(std::move(connection));
    };
    TK_ASSIGN_OR_RETURN(callbacks, RunOn(*connection, access, body));
    committed = true;
  }
  for (const std::function<void()>& callback : callbacks) callback();
  return OkStatus();
}

}  // namespace tensorkeep::server
