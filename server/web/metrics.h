// What Prometheus scrapes. docs/monitoring.md lists it.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "server/checkpoints/state/store.h"

namespace tensorkeep::server {

// Safe to use from several threads.
class Metrics {
 public:
  explicit Metrics(Store& store);
  ~Metrics();

  // `method` is one of the service's, never a caller's text.
  void CountCall(std::string_view method, const Status& status, double seconds,
                 uint64_t received_bytes, uint64_t sent_bytes);
  void CountCatalogCost(std::string_view method, const CatalogCost& cost);
  void CountScrub(bool damaged);

  // Returns all metrics in Prometheus's text format.
  StatusOr<std::string> Scrape(bool ready);

 private:
  struct Counters;

  Store& store_;
  const std::unique_ptr<Counters> counters_;
};

}  // namespace tensorkeep::server
