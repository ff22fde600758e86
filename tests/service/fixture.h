// A real server and a real client in the test's own process, on loopback.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "client/lib/builder.h"
#include "client/lib/client.h"
#include "server/app/server.h"
#include "tests/support/test_os.h"
#include "tests/support/testing.h"

namespace tensorkeep {

// Tensors of bytes, by name.
using Tensors = std::map<std::string, std::string>;

using Names = std::vector<std::string>;

// Borrows the tensors.
MemorySource SourceOf(const Tensors& tensors, v1::Dtype dtype = v1::DTYPE_UINT8);

class ServiceTest : public testing::Test {
 protected:
  ServiceTest();

  // Stops any running server, and starts one on the same folder and port.
  void Restart();

  StatusOr<SaveResult> Save(const std::string& name, const Tensors& tensors,
                            const SaveOptions& options = {}) const;
  StatusOr<Tensors> LoadAll(const std::string& name) const;
  std::string Resolved(const std::string& name) const {
    return Must(client_.Open(name))->info().name();
  }
  std::vector<std::string> Listed(const std::string& prefix = "") const;
  std::vector<std::string> Trashed(const std::string& prefix = "") const;
  StatusOr<v1::DeleteResponse> Purge(const std::string& name) const;
  void Label(const std::string& name, const std::function<void(v1::LabelRequest&)>& change) const;
  void Tag(const std::string& name, const std::string& tag) const;
  v1::RetainResponse Retain(const std::string& scope,
                            const std::function<void(v1::RetentionPolicy&)>& rules,
                            bool dry_run = false) const;
  void KeepLast(uint64_t count, const std::string& scope = "r") const;
  v1::Usage UsageOf(const std::string& project = "default") const;
  void SetQuota(uint64_t bytes, const std::string& project = "default") const;

  // From the file system, once the collector has run: the store's objects whose names end in
  // `kind`, and their size in blocks.
  std::vector<Path> Objects(std::string_view kind = "") const;
  uint64_t BytesOnDisk() const;

  // Moves the clock at once, and lets the periodic jobs run. For the trash, that is a jump.
  void Wait(std::chrono::seconds time);
  // The same in steps that the trash counts, for a `trash_for` of at least ten minutes.
  void LiveThrough(std::chrono::minutes time);

  const TempFolder folder_;
  TestOs os_;
  // Small segments, so that small checkpoints have several.
  server::Settings settings_ = {.segment_bytes = 4 * kMiB};
  server::RpcOptions rpc_ = {.listen = "127.0.0.1:0", .drain = std::chrono::seconds(5)};
  std::unique_ptr<server::Server> server_;
  Client client_;
};

}  // namespace tensorkeep
