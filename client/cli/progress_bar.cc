#include "client/cli/progress_bar.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "core/base/quantity.h"

namespace tensorkeep::cli {
namespace {

constexpr char kEraseLine[] = "\r\x1b[K";

std::string FormatRate(uint64_t bytes, double seconds) {
  return FormatSize(static_cast<uint64_t>(static_cast<double>(bytes) / std::max(seconds, 1e-3))) +
         "/s";
}

}  // namespace

std::string FormatProgress(Progress progress, double seconds, size_t columns) {
  const auto [done, total] = progress;
  const double fraction = total == 0 ? 1 : static_cast<double>(done) / static_cast<double>(total);
  std::string text = fmt::format("{:3d}%  {} of {}  {}", static_cast<int>(100 * fraction),
                                 FormatSize(done), FormatSize(total), FormatRate(done, seconds));
  if (done > 0) text += fmt::format("  {} left", FormatDuration(seconds / fraction - seconds));

  constexpr size_t kBarColumns = 20;
  const std::string filled(static_cast<size_t>(fraction * kBarColumns), '=');
  const std::string with_bar = fmt::format("[{:<{}}] {}", filled, kBarColumns, text);
  return with_bar.size() <= columns ? with_bar : text.substr(0, columns);
}

Control ProgressBar::control() {
  if (isatty(STDERR_FILENO) == 0) return {.stop = stop_};
  return {[this](Progress progress) { Draw(progress); }, stop_};
}

void ProgressBar::Draw(Progress progress) {
  if (Clock::now() < next_draw_) return;
  next_draw_ = Clock::now() + std::chrono::milliseconds(100);
  winsize window{};
  ioctl(STDERR_FILENO, TIOCGWINSZ, &window);
  const size_t columns = window.ws_col == 0 ? 80 : window.ws_col;
  std::fputs((kEraseLine + FormatProgress(progress, seconds(), columns - 1)).c_str(), stderr);
  drawn_ = true;
}

void ProgressBar::Erase() {
  if (std::exchange(drawn_, false)) std::fputs(kEraseLine, stderr);
}

std::string ProgressBar::Finish(uint64_t bytes) {
  Erase();
  return fmt::format("{} in {} ({})", FormatSize(bytes), FormatDuration(seconds()),
                     FormatRate(bytes, seconds()));
}

}  // namespace tensorkeep::cli
