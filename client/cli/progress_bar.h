// Progress, with the rate and the time left, on standard error if that is a terminal.
#pragma once

#include <chrono>
#include <cstdint>
#include <stop_token>
#include <string>

#include "client/lib/options.h"

namespace tensorkeep::cli {

// Returns a line of at most `columns` characters, such as
// "[=====     ]  52%  780 MB of 1.49 GB  512 MB/s  1.4 s left".
std::string FormatProgress(Progress progress, double seconds, size_t columns);

class ProgressBar {
 public:
  explicit ProgressBar(std::stop_token stop) : stop_(std::move(stop)) {}
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar() { Erase(); }

  // Returns a Control that draws on this bar. The bar must outlive it.
  Control control();

  // Erases the bar, and returns "1.49 GB in 2.9 s (514 MB/s)".
  std::string Finish(uint64_t bytes);
  void Erase();

  double seconds() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }

 private:
  using Clock = std::chrono::steady_clock;

  void Draw(Progress progress);

  const std::stop_token stop_;
  const Clock::time_point start_ = Clock::now();
  Clock::time_point next_draw_ = start_;
  bool drawn_ = false;
};

}  // namespace tensorkeep::cli
