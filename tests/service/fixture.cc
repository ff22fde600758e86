#include "tests/service/fixture.h"

#include <spdlog/spdlog.h>

#include "core/tensor/dtype.h"
#include "server/checkpoints/lifecycle/collector.h"
#include "server/checkpoints/lifecycle/trash.h"
#include "server/checkpoints/lifecycle/upkeep.h"

namespace tensorkeep {

MemorySource SourceOf(const Tensors& tensors, v1::Dtype dtype) {
  CheckpointBuilder builder(v1::BYTE_ORDER_LITTLE);
  for (const auto& [name, bytes] : tensors)
    builder.AddTensor(name, dtype, {bytes.size() / InfoOf(dtype).unit_bytes}, AsBytes(bytes));
  return Must(builder.Build());
}

ServiceTest::ServiceTest() {
  spdlog::set_level(spdlog::level::off);
  Restart();
  client_ = Client({.server = server_->address(), .connect_for = std::chrono::seconds(60)});
}

void ServiceTest::Restart() {
  server_.reset();
  server_ = Must(server::Server::Start(Must(server::Storage::Open(os_, {folder_ / "store"})),
                                       {.store = settings_, .rpc = rpc_}));
  rpc_.listen = server_->address();
}

StatusOr<SaveResult> ServiceTest::Save(const std::string& name, const Tensors& tensors,
                                       const SaveOptions& options) const {
  return client_.Save(name, SourceOf(tensors), options);
}

StatusOr<Tensors> ServiceTest::LoadAll(const std::string& name) const {
  TK_ASSIGN_OR_RETURN(const std::unique_ptr<Checkpoint> checkpoint, client_.Open(name));
  Tensors tensors;
  std::vector<LoadTarget> targets;
  for (const Entry& entry : ListEntries(checkpoint->manifest())) {
    std::string& bytes = tensors[std::string(entry.name)] = std::string(entry.bytes, '\0');
    targets.push_back({std::string(entry.name), AsMutableBytes(bytes)});
  }
  TK_RETURN_IF_ERROR(checkpoint->Load(targets, {.order = v1::BYTE_ORDER_LITTLE}));
  return tensors;
}

std::vector<std::string> ServiceTest::Listed(const std::string& prefix) const {
  std::vector<std::string> names;
  for (const v1::CheckpointInfo& info : Must(client_.List(prefix))) names.push_back(info.name());
  return names;
}

std::vector<std::string> ServiceTest::Trashed(const std::string& prefix) const {
  std::vector<std::string> names;
  for (const v1::CheckpointInfo& info : Must(client_.ListDeleted(prefix)))
    names.push_back(info.name());
  return names;
}

StatusOr<v1::DeleteResponse> ServiceTest::Purge(const std::string& name) const {
  v1::DeleteRequest request;
  request.set_name(name);
  request.set_purge(true);
  return client_.Delete(request);
}

void ServiceTest::Label(const std::string& name,
                        const std::function<void(v1::LabelRequest&)>& change) const {
  v1::LabelRequest request;
  request.set_name(name);
  change(request);
  Must(client_.Label(request));
}

void ServiceTest::Tag(const std::string& name, const std::string& tag) const {
  Label(name, [&](v1::LabelRequest& request) { request.add_add_tags(tag); });
}

v1::RetainResponse ServiceTest::Retain(const std::string& scope,
                                       const std::function<void(v1::RetentionPolicy&)>& rules,
                                       bool dry_run) const {
  v1::RetainRequest request;
  request.set_scope(scope);
  request.set_dry_run(dry_run);
  rules(*request.mutable_policy());
  return Must(client_.Retain(request));
}

void ServiceTest::KeepLast(uint64_t count, const std::string& scope) const {
  Retain(scope, [&](v1::RetentionPolicy& policy) { policy.set_last(count); });
}

v1::Usage ServiceTest::UsageOf(const std::string& project) const {
  return Must(client_.GetUsage(project)).projects(0).usage();
}

void ServiceTest::SetQuota(uint64_t bytes, const std::string& project) const {
  v1::ConfigureProjectRequest request;
  request.set_project(project);
  request.set_quota_bytes(bytes);
  Must(client_.ConfigureProject(request));
}

std::vector<Path> ServiceTest::Objects(std::string_view kind) const {
  if (server_) Must(server::Collect(server_->store()));
  std::vector<Path> paths;
  for (const std::string& name : Must(Os::Real().List(folder_ / "store/objects"))) {
    if (name.ends_with(kind)) paths.push_back(folder_ / "store/objects" / name);
  }
  return paths;
}

uint64_t ServiceTest::BytesOnDisk() const {
  uint64_t bytes = 0;
  for (const Path& path : Objects()) bytes += RoundUp(std::filesystem::file_size(path), 4096);
  return bytes;
}

void ServiceTest::Wait(std::chrono::seconds time) {
  os_.Advance(time);
  Must(server::WatchClock(server_->store()));
  Must(server::ExpireLeases(server_->store()));
  Must(server::MaintainTrash(server_->store()));
  Must(server::ApplyAllPolicies(server_->store()));
}

void ServiceTest::LiveThrough(std::chrono::minutes time) {
  for (int minute = 0; minute < time.count(); ++minute) Wait(std::chrono::minutes(1));
}

}  // namespace tensorkeep
