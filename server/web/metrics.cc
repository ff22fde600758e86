#include "server/web/metrics.h"

#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>

#include <algorithm>
#include <set>

#include "core/wire/busy.h"
#include "server/catalog/tables/segments.h"
#include "server/catalog/tables/usage.h"
#include "server/checkpoints/state/space.h"

namespace tensorkeep::server {
namespace {

// Users choose the names of projects and runs, so cap the number of label values for each.
constexpr size_t kMostProjects = 100;
constexpr size_t kMostRuns = 500;

using Labels = std::map<std::string, std::string>;

// Returns the reason label for a refused call, or "" if the call was not refused.
std::string RefusalOf(const Status& status) {
  if (absl::IsResourceExhausted(status)) return "space";
  if (absl::IsUnauthenticated(status) || absl::IsPermissionDenied(status)) return "access";
  if (absl::IsInvalidArgument(status)) return "invalid";
  return wire::IsBusy(status) ? "busy" : "";
}

// The metrics that are read from the store for one scrape. They are built anew each time, so stale
// series disappear.
class Readings {
 public:
  template <typename Number>
  void Add(const std::string& name, const char* help, const Labels& labels, Number value) {
    const std::string full_name = "tensorkeep_" + name;
    if (name.ends_with("_total")) {
      prometheus::BuildCounter()
          .Name(full_name)
          .Help(help)
          .Register(registry_)
          .Add(labels)
          .Increment(static_cast<double>(value));
    } else {
      prometheus::BuildGauge().Name(full_name).Help(help).Register(registry_).Add(labels).Increment(
          static_cast<double>(value));
    }
  }

  std::string Text() const { return prometheus::TextSerializer().Serialize(registry_.Collect()); }

 private:
  prometheus::Registry registry_;
};

double SecondsSince(const Transaction& tx, int64_t unix_ms) {
  return static_cast<double>(SaturatingSub(tx.now_ms(), unix_ms)) / 1000;
}

Status ReadSpace(Store& store, Transaction& tx, Readings& readings) {
  TK_ASSIGN_OR_RETURN(const Space space, Space::Measure(store, tx));
  PendingBytes pending = PendingBytes::Of(tx);
  readings.Add("stored_bytes", "What all projects store", {}, TotalStoredBytes(tx) + pending.total);
  readings.Add("reserved_bytes", "What is promised to saves in flight", {},
               TotalReservedBytes(tx) - pending.total);
  readings.Add("free_bytes", "The largest save that the disk and the capacity would admit", {},
               space.RoomFor({}).available_bytes);
  readings.Add("trash_checkpoints", "Removed checkpoints that can be undeleted", {},
               TrashCount(tx));
  readings.Add("trash_bytes", "The part of what is stored that only the trash holds", {},
               space.TrashBytes());

  std::vector<ProjectRow> projects = ListProjects(tx);
  for (ProjectRow& project : projects) project.stored_bytes += pending.by_project[project.name];
  std::ranges::stable_sort(projects, std::greater(), &ProjectRow::stored_bytes);
  projects.resize(std::min(projects.size(), kMostProjects));
  for (const ProjectRow& project : projects) {
    const Labels labels = {{"project", project.name}};
    readings.Add("project_stored_bytes", "What the project stores", labels, project.stored_bytes);
    readings.Add("project_trash_bytes", "The part of that which only the trash holds", labels,
                 space.TrashBytes(project.name));
    if (project.quota_bytes)
      readings.Add("project_quota_bytes", "Its quota", labels, *project.quota_bytes);
  }
  return OkStatus();
}

void ReadRuns(Transaction& tx, Readings& readings) {
  size_t labelled = 0;
  uint64_t checkpoints = 0;
  uint64_t damaged = 0;
  for (const RunSummaryRow& run : SummarizeRuns(tx)) {
    checkpoints += run.checkpoint_count;
    damaged += run.damaged_count;
    if (labelled++ >= kMostRuns) continue;
    readings.Add("last_checkpoint_age_seconds", "The time since the run's last commit",
                 {{"project", run.project}, {"run", run.run}},
                 SecondsSince(tx, run.last_commit_ms));
  }
  readings.Add("checkpoints", "Committed checkpoints", {}, checkpoints);
  readings.Add("damaged_checkpoints", "Those of them that are known to be damaged", {}, damaged);
}

void ReadUploads(Transaction& tx, Readings& readings) {
  const std::vector<CheckpointRow> uploads = ListInState(tx, CheckpointState::kUploading);
  readings.Add("uploads", "Saves in flight", {}, uploads.size());
  std::set<Labels> runs;
  for (const CheckpointRow& upload : uploads) {
    const Labels labels = {{"project", upload.project}, {"run", upload.run}};
    if (runs.size() == kMostRuns || !runs.insert(labels).second) continue;
    readings.Add("upload_age_seconds", "The age of the run's oldest save in flight", labels,
                 SecondsSince(tx, upload.began_ms));
    readings.Add("upload_stored_bytes", "What that save has stored so far", labels,
                 upload.stored_bytes + TotalsOfSegments(tx, upload.id).pending_bytes);
  }
}

}  // namespace

struct Metrics::Counters {
  prometheus::Family<prometheus::Counter>& Counter(const std::string& name, const char* help) {
    return prometheus::BuildCounter().Name("tensorkeep_" + name).Help(help).Register(registry);
  }

  prometheus::Registry registry;
  prometheus::Family<prometheus::Counter>& calls = Counter("calls_total", "Calls that have ended");
  prometheus::Family<prometheus::Counter>& bytes =
      Counter("call_bytes_total", "The size of their messages");
  prometheus::Family<prometheus::Counter>& refusals =
      Counter("refusals_total", "Calls that were refused");
  prometheus::Family<prometheus::Counter>& transactions =
      Counter("catalog_transactions_total", "The transactions that calls have made");
  prometheus::Family<prometheus::Counter>& round_trips =
      Counter("catalog_round_trips_total", "How often they waited for the database");
  prometheus::Family<prometheus::Counter>& writing =
      Counter("catalog_writing_seconds_total", "For how long they kept other writers waiting");
  prometheus::Family<prometheus::Counter>& scrubbed =
      Counter("scrubbed_checkpoints_total", "What the scrub has checked");
  prometheus::Family<prometheus::Histogram>& seconds = prometheus::BuildHistogram()
                                                           .Name("tensorkeep_call_seconds")
                                                           .Help("How long calls took")
                                                           .Register(registry);
};

Metrics::Metrics(Store& store) : store_(store), counters_(std::make_unique<Counters>()) {
  // Create each series at zero, so that its first event shows as an increase.
  for (const char* reason : {"space", "access", "invalid", "busy"})
    counters_->refusals.Add({{"reason", reason}});
  for (const char* result : {"sound", "damaged"}) counters_->scrubbed.Add({{"result", result}});
}

Metrics::~Metrics() = default;

void Metrics::CountCall(std::string_view method, const Status& status, double seconds,
                        uint64_t received_bytes, uint64_t sent_bytes) {
  const prometheus::Histogram::BucketBoundaries buckets = {0.001, 0.005, 0.025, 0.1,
                                                           0.5,   2.5,   10,    60};
  const std::string name(method);
  counters_->calls.Add({{"method", name}, {"code", absl::StatusCodeToString(status.code())}})
      .Increment();
  counters_->seconds.Add({{"method", name}}, buckets).Observe(seconds);
  counters_->bytes.Add({{"method", name}, {"direction", "received"}})
      .Increment(static_cast<double>(received_bytes));
  counters_->bytes.Add({{"method", name}, {"direction", "sent"}})
      .Increment(static_cast<double>(sent_bytes));
  if (const std::string reason = RefusalOf(status); !reason.empty())
    counters_->refusals.Add({{"reason", reason}}).Increment();
}

void Metrics::CountCatalogCost(std::string_view method, const CatalogCost& cost) {
  const Labels labels = {{"method", std::string(method)}};
  counters_->transactions.Add(labels).Increment(static_cast<double>(cost.transactions));
  counters_->round_trips.Add(labels).Increment(static_cast<double>(cost.round_trips));
  counters_->writing.Add(labels).Increment(cost.writing_seconds);
}

void Metrics::CountScrub(bool damaged) {
  counters_->scrubbed.Add({{"result", damaged ? "damaged" : "sound"}}).Increment();
}

StatusOr<std::string> Metrics::Scrape(bool ready) {
  Readings readings;
  readings.Add("ready", "Whether the catalog and the store work", {}, ready ? 1 : 0);
  const Conversions& converted = store_.conversions();
  for (const auto& [kind, bytes] : {std::pair("swap_on_save", &converted.swapped_on_save),
                                    {"swap_on_load", &converted.swapped_on_load},
                                    {"cast_on_load", &converted.cast_on_load}}) {
    readings.Add("converted_bytes_total", "Values that changed their byte order or type",
                 {{"kind", kind}}, bytes->load());
  }
  readings.Add("compared_slices_total", "Differences of up to 1 MiB that were computed for readers",
               {}, converted.compared_slices.load());
  const Status read = store_.catalog().Read([&](Transaction& tx) {
    ReadRuns(tx, readings);
    ReadUploads(tx, readings);
    return ReadSpace(store_, tx, readings);
  });
  // A server that is not ready reports the metrics that it has, instead of failing the scrape.
  if (ready) TK_RETURN_IF_ERROR(read);
  return readings.Text() + prometheus::TextSerializer().Serialize(counters_->registry.Collect());
}

}  // namespace tensorkeep::server
