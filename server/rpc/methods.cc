#include "server/rpc/methods.h"

#include <type_traits>
#include <utility>

#include "server/access/filters.h"
#include "server/checkpoints/integrity/verify.h"
#include "server/checkpoints/load/differences.h"
#include "server/checkpoints/load/inspect.h"
#include "server/checkpoints/load/locate.h"
#include "server/checkpoints/load/open.h"
#include "server/checkpoints/load/resume_point.h"
#include "server/checkpoints/manage/deletion.h"
#include "server/checkpoints/manage/labels.h"
#include "server/checkpoints/manage/listing.h"
#include "server/checkpoints/manage/metrics.h"
#include "server/checkpoints/manage/retain.h"
#include "server/checkpoints/manage/rollback.h"
#include "server/checkpoints/manage/undeletion.h"
#include "server/checkpoints/manage/usage.h"
#include "server/checkpoints/manage/watch.h"
#include "server/checkpoints/save/list_chunks.h"
#include "server/checkpoints/save/uploads.h"
#include "server/rpc/audit.h"
#include "server/rpc/guard.h"
#include "server/rpc/handlers.h"

namespace tensorkeep::server {
namespace {

using google::protobuf::Message;

constexpr auto kAnyone = [](const Rights&, const auto&) { return OkStatus(); };
// The handler checks the caller against each token in question; see server/access/tokens.h.
constexpr auto kPerToken = kAnyone;
constexpr auto kReadName = [](const Rights& rights, const auto& request) {
  return rights.OnName(v1::RIGHT_READ, request.name());
};
constexpr auto kWriteName = [](const Rights& rights, const auto& request) {
  return rights.OnName(v1::RIGHT_WRITE, request.name());
};
// This covers a Write's base too, which must be in the upload's own project.
constexpr auto kWriteUpload = [](const Rights& rights, const auto& request) {
  return rights.OnUpload(request.upload_id());
};
constexpr auto kWriteShared = [](const Rights& rights, const v1::WriteSharedRequest& request) {
  return kWriteUpload(rights, request.write());
};
constexpr auto kReadCheckpoint = [](const Rights& rights, const auto& request) {
  return rights.OnCheckpoint(request.checkpoint_id());
};
constexpr auto kReadProjectOrAll = [](const Rights& rights, const auto& request) {
  return rights.OnProjectOrAll(request.project());
};
constexpr auto kAdministerStore = [](const Rights& rights, const auto&) {
  return rights.OnWholeStore();
};

// The caller's rights cover all that the answer can hold.
constexpr std::nullptr_t kUnfiltered = nullptr;
constexpr auto kNoAudit = [](const auto&) { return AuditLine(); };

// How a call makes sure that the catalog has not gone back in time.
enum class CatalogCheck : uint8_t {
  // The call checks that the catalog is current before it runs.
  kFresh,
  // The call trusts the last check, and makes a new one only if an id is not found. This is for the
  // frequent calls of a save or a load, which resolve no name.
  kCached,
};

Status RunChecked(CatalogCheck check, Journal& journal, absl::FunctionRef<Status()> run) {
  const bool is_cached = check == CatalogCheck::kCached;
  TK_RETURN_IF_ERROR(is_cached ? journal.CheckLastStanding() : journal.CheckCurrent());
  Status status = run();
  if (is_cached && absl::IsNotFound(status)) TK_RETURN_IF_ERROR(journal.CheckCurrent());
  return status;
}

// Makes a Method from a row of the table. No column has a default, so a call cannot be added
// without deciding each.
class MethodMaker {
 public:
  MethodMaker(Store& store, AccessCache& cache) : store_(store), cache_(cache) {}

  template <typename Request, typename Response, typename Check, typename Audit>
  Method operator()(Handler<Request, Response> handler, Check check,
                    bool (*filter)(const Caller&, std::type_identity_t<Response>&), Audit audit,
                    Lane lane, CatalogCheck catalog_check) const {
    AccessRules rules = {Request::descriptor(), Response::descriptor(),
                         [check](const Rights& rights, Message& request) {
                           return std::invoke(check, rights, dynamic_cast<Request&>(request));
                         }};
    if (filter != nullptr) {
      rules.filter = [filter](const Caller& caller, Message& response) {
        return filter(caller, dynamic_cast<Response&>(response));
      };
    }
    return {
        Request::descriptor(), lane,
        [audit](const Message& request) { return audit(dynamic_cast<const Request&>(request)); },
        Guarded(std::move(handler.run), std::move(rules), catalog_check)};
  }

 private:
  decltype(Method::run) Guarded(std::function<Status(const CallContext&)> run, AccessRules rules,
                                CatalogCheck check) const {
    return [&store = store_, &cache = cache_, run = std::move(run), rules = std::move(rules),
            check](wire::Stream& stream, const Caller& caller) {
      Guard guard(rules, Rights(store, cache, caller), caller, stream);
      return RunChecked(check, store.journal(), [&] { return run({store, cache, caller, guard}); });
    };
  }

  Store& store_;
  AccessCache& cache_;
};

}  // namespace

std::vector<Method> CheckpointMethods(Store& store, AccessCache& cache) {
  using enum CatalogCheck;
  using enum Lane;
  const MethodMaker row(store, cache);
  // clang-format off
  return {
    //  Handler                   Rights                Filter        Audit line             Lane       Catalog check
    row(HandleGetServerInfo(),    kAnyone,              kUnfiltered,  kNoAudit,              kLight,    kFresh),
    row(HandleEstimate(),         &Rights::ToEstimate,  kUnfiltered,  kNoAudit,              kMetadata, kFresh),
    row(HandleBegin(),            kWriteName,           kUnfiltered,  AuditBegin,            kMetadata, kFresh),
    row(HandleWrite(),            kWriteUpload,         kUnfiltered,  kNoAudit,              kDataIn,   kCached),
    row(HandleWriteShared(),      kWriteShared,         kUnfiltered,  kNoAudit,              kDataIn,   kCached),
    row(Handle(ListMissing),      kWriteUpload,         kUnfiltered,  kNoAudit,              kLight,    kCached),
    row(Handle(ListChunks),       kReadCheckpoint,      kUnfiltered,  kNoAudit,              kMetadata, kCached),
    row(HandleCommit(),           kWriteUpload,         kUnfiltered,  kNoAudit,              kLight,    kCached),
    row(Handle(Abort),            kWriteUpload,         kUnfiltered,  kNoAudit,              kLight,    kFresh),
    row(Handle(Renew),            &Rights::ToRenew,     kUnfiltered,  kNoAudit,              kLight,    kCached),
    row(Handle(GetResumePoint),   kReadName,            kUnfiltered,  kNoAudit,              kLight,    kFresh),
    row(Handle(Open),             kReadName,            kUnfiltered,  kNoAudit,              kMetadata, kFresh),
    row(HandleRead(),             kReadCheckpoint,      kUnfiltered,  kNoAudit,              kDataOut,  kCached),
    row(Handle(ReadDifferences),  kReadCheckpoint,      kUnfiltered,  kNoAudit,              kDataOut,  kCached),
    row(Handle(Locate),           kReadCheckpoint,      kUnfiltered,  kNoAudit,              kMetadata, kCached),
    row(Handle(Close),            &Rights::ToClose,     kUnfiltered,  kNoAudit,              kLight,    kFresh),
    row(Handle(Inspect),          kReadCheckpoint,      kUnfiltered,  kNoAudit,              kLight,    kFresh),
    row(Handle(Verify),           kReadCheckpoint,      kUnfiltered,  kNoAudit,              kDataOut,  kFresh),
    row(Handle(List),             &Rights::ToList,      FilterList,   kNoAudit,              kLight,    kFresh),
    row(Handle(Watch),            kReadName,            kUnfiltered,  kNoAudit,              kLight,    kFresh),
    row(Handle(ListMetrics),      kReadName,            kUnfiltered,  kNoAudit,              kMetadata, kFresh),
    row(Handle(Delete),           kWriteName,           kUnfiltered,  AuditDelete,           kLight,    kFresh),
    row(Handle(Undelete),         kWriteName,           kUnfiltered,  AuditUndelete,         kLight,    kFresh),
    row(Handle(Label),            kWriteName,           kUnfiltered,  kNoAudit,              kLight,    kFresh),
    row(Handle(Rollback),         kWriteName,           kUnfiltered,  AuditRollback,         kLight,    kFresh),
    row(Handle(Retain),           &Rights::ToRetain,    kUnfiltered,  AuditRetain,           kLight,    kFresh),
    row(Handle(ConfigureProject), &Rights::ToConfigure, kUnfiltered,  AuditConfigureProject, kLight,    kFresh),
    row(Handle(GetUsage),         kReadProjectOrAll,    FilterUsage,  kNoAudit,              kLight,    kFresh),
    row(Handle(ListUploads),      kReadProjectOrAll,    FilterUpload, kNoAudit,              kLight,    kFresh),
    row(HandleBackup(),           kAdministerStore,     kUnfiltered,  AuditBackup,           kDataOut,  kFresh),
    row(HandleRepair(),           kAdministerStore,     kUnfiltered,  AuditRepair,           kDataIn,   kFresh),
    row(HandleCreateToken(),      kPerToken,            kUnfiltered,  AuditCreateToken,      kLight,    kFresh),
    row(HandleListTokens(),       kPerToken,            kUnfiltered,  kNoAudit,              kLight,    kFresh),
    row(HandleRevokeToken(),      kPerToken,            kUnfiltered,  AuditRevokeToken,      kLight,    kFresh),
  };
  // clang-format on
}

}  // namespace tensorkeep::server
