#include "client/gateway/repositories.h"

#include "core/base/hash.h"
#include "core/base/secret.h"
#include "core/base/text.h"
#include "core/manifest/name.h"

namespace tensorkeep {

namespace {

constexpr size_t kCommitDigits = 40;
constexpr size_t kIdDigits = 2 * Hash::kSize;

bool IsCommit(std::string_view revision) {
  return revision.size() == kCommitDigits &&
         revision.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

std::string MarkOf(const OutputOptions& variant) {
  const std::string text =
      fmt::format("{} {} {} {} {}", TENSORKEEP_VERSION, static_cast<int>(variant.order),
                  variant.order_is_asked, static_cast<int>(variant.cast), variant.model);
  return HashOf(AsBytes(text)).Hex().substr(0, kCommitDigits - kIdDigits);
}

std::string CacheKeyOf(const GatewayCaller& caller, std::string_view name, std::string_view id) {
  return fmt::format("{} {}", caller.key, NameById(name, id));
}

}  // namespace

std::string Snapshot::TagOf(std::string_view path) const {
  return HashOfSecret(fmt::format("{}/{}", commit, path)).substr(0, kCommitDigits);
}

Repositories::Repositories(OutputOptions variant, std::function<void(const std::string&)> log,
                           std::stop_token stop)
    : variant_(std::move(variant)),
      variant_mark_(MarkOf(variant_)),
      log_(std::move(log)),
      stop_(std::move(stop)) {}

StatusOr<std::shared_ptr<const Snapshot>> Repositories::Open(const GatewayCaller& caller,
                                                             const std::string& run,
                                                             const std::string& revision) {
  if (IsCommit(revision)) {
    if (revision.ends_with(variant_mark_))
      return OpenById(caller, run, revision.substr(0, kIdDigits));
    return NotFound(
        "the commit {} is not one of this gateway's, whose byte order, cast or version may differ",
        revision);
  }
  const std::string name = fmt::format("{}@{}", run, revision == "main" ? "latest" : revision);
  if (const Status parsed = ParseName(name).status(); !parsed.ok())
    return NotFound("{}", MessageOf(parsed));
  // Retention may remove the latest checkpoint between the two calls.
  constexpr int kAttempts = 3;
  for (int attempt = 1;; ++attempt) {
    TK_ASSIGN_OR_RETURN(const std::vector<v1::CheckpointInfo> found, caller.for_lookups.List(name));
    if (found.empty()) return NotFound("there is no {}", name);
    auto snapshot = OpenById(caller, run, found.back().id());
    if (!absl::IsNotFound(snapshot.status()) || attempt == kAttempts) return snapshot;
  }
}

StatusOr<std::shared_ptr<const Snapshot>> Repositories::OpenById(const GatewayCaller& caller,
                                                                 const std::string& run,
                                                                 const std::string& id) {
  return open_.Get(CacheKeyOf(caller, run, id), [&]() -> StatusOr<std::shared_ptr<const Snapshot>> {
    TK_ASSIGN_OR_RETURN(auto checkpoint, caller.for_downloads.Open(NameById(run, id), stop_));
    TK_ASSIGN_OR_RETURN(auto folder, VirtualFolder::Of(std::move(checkpoint), variant_));
    for (const std::string& note : folder->notes())
      log_(fmt::format("{}: {}", folder->info().name(), note));
    return std::make_shared<const Snapshot>(Snapshot{id + variant_mark_, std::move(folder)});
  });
}

void Repositories::Forget(const GatewayCaller& caller, const Snapshot& snapshot) {
  const v1::CheckpointInfo& info = snapshot.folder->info();
  open_.Forget(CacheKeyOf(caller, info.name(), info.id()));
}

}  // namespace tensorkeep
