#include "tests/faults/harness/cluster.h"

#include <spdlog/spdlog.h>

#include "server/checkpoints/offline/catch_up.h"
#include "tests/support/postgres.h"

namespace tensorkeep {

namespace {

class WatchedConnection final : public server::SqlConnection {
 public:
  WatchedConnection(std::unique_ptr<SqlConnection> real, Os& os, Cluster::BeforeCommit hook)
      : real_(std::move(real)), os_(os), before_commit_(std::move(hook)) {}

  StatusOr<server::SqlAnswers> Run(const server::SqlBatch& batch) override {
    access_ = batch.begin.value_or(access_);
    server::SqlAnswers answers;
    if (batch.begin || !batch.statements.empty()) {
      TK_ASSIGN_OR_RETURN(answers, real_->Run({batch.begin, batch.statements}));
      answers.now_ms = os_.NowUnixMs();
    }
    if (!batch.commit) return answers;
    before_commit_(access_);
    TK_RETURN_IF_ERROR(real_->Run({.commit = true}).status());
    return answers;
  }

  void Rollback() override { real_->Rollback(); }

 private:
  const std::unique_ptr<SqlConnection> real_;
  Os& os_;
  const Cluster::BeforeCommit before_commit_;
  server::Access access_ = server::Access::kRead;
};

}  // namespace

Cluster::Cluster(Os& os, const Path& folder, server::Settings settings,
                 const BeforeCommit& before_commit) {
  spdlog::set_level(spdlog::level::off);
  settings.shared = true;
  const auto connect = [&, real = PostgresFor(folder)](server::Access access) {
    return std::make_unique<WatchedConnection>(Must(real(access)), os, before_commit);
  };
  std::vector<server::Store*> peers;
  while (peers.size() < 3) {
    server::Storage storage = Must(server::Storage::OpenObjects(os, {folder}));
    // The folder stands in for a bucket, which has no lock.
    storage.lock.reset();
    storage.catalog = Must(server::Catalog::Open(connect, /*appenders=*/3));
    // Only one DiskStore may replace the files of a folder.
    const server::Storage& first = nodes_.empty() ? storage : nodes_.back().storage;
    storage.journal = std::make_unique<server::Journal>(*storage.catalog, *first.journal_folder);
    peers.push_back(&nodes_.emplace_front(std::move(storage), settings, peers).store);
    Must(server::StartUp(*peers.back()));
  }
}

}  // namespace tensorkeep
