#include "server/app/readiness.h"

#include "core/wire/busy.h"
#include "server/catalog/tables/leases.h"
#include "server/catalog/tables/usage.h"
#include "server/segments/object_io.h"

namespace tensorkeep::server {

namespace {

constexpr std::string_view kProbe = "probe";

}  // namespace

void Readiness::NoteOutcome(const Status& status) {
  const bool is_outage = absl::IsUnavailable(status) && !wire::IsBusy(status);
  if (absl::IsInternal(status) || is_outage) suspect_ = true;
}

Status Readiness::TryWriting() {
  // Servers that share a store may use the name at once, which does no harm.
  const std::string probe(kProbe);
  TK_RETURN_IF_ERROR(store_.catalog().Write([&](Transaction& tx) {
    PutLease(tx, probe, "", tx.now_ms());
    RemoveLease(tx, probe);
  }));
  TK_RETURN_IF_ERROR(store_.objects().Delete({&probe, 1}));
  Status written = WriteObject(store_.objects(), probe, probe);
  written.Update(store_.objects().Delete({&probe, 1}));
  return written;
}

Status Readiness::Verdict() const {
  constexpr std::chrono::seconds kVerdictLifetime{5};
  const std::scoped_lock lock(mutex_);
  if (!verdict_.ok() || Clock::now() - judged_at_ < kVerdictLifetime) return verdict_;
  return Error(StatusCode::kUnavailable, "the catalog or the store has not answered for {} s",
               kVerdictLifetime.count());
}

void Readiness::SetVerdict(const Status& verdict) {
  const std::scoped_lock lock(mutex_);
  verdict_ = verdict;
  judged_at_ = Clock::now();
}

Status Readiness::Probe() {
  TK_RETURN_IF_ERROR(store_.catalog().Read(TotalReservedBytes).status());
  TK_RETURN_IF_ERROR(store_.objects().FreeBytes().status());
  TK_RETURN_IF_ERROR(store_.objects().CheckRoomToWrite());
  if (store_.objects().is_remote()) {
    Status asked = SizeOfObject(store_.objects(), std::string(kProbe)).status();
    // A missing object still shows that the store answers.
    if (!absl::IsDataLoss(asked)) TK_RETURN_IF_ERROR(asked);
  }
  if (!suspect_.exchange(false)) return OkStatus();
  Status written = TryWriting();
  if (written.ok() || absl::IsResourceExhausted(written)) return OkStatus();
  suspect_ = true;
  return written;
}

}  // namespace tensorkeep::server
