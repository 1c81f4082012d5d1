// Progress on standard error: a bar on a terminal, occasional lines elsewhere.

#include "Driver/Progress.h"

#include <algorithm>
#include <array>
#include <cinttypes>
#include <cstdio>
#include <cstdlib>
#include <string_view>
#include <sys/ioctl.h>
#include <unistd.h>

namespace epl::runtime {
namespace {

using Text = std::array<char, 160>;

bool canRedraw() {
  const char *terminal = std::getenv("TERM");
  return isatty(STDERR_FILENO) != 0 &&
         (terminal == nullptr || std::string_view(terminal) != "dumb");
}

int terminalWidth() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0
             ? size.ws_col
             : 80;
}

Text formatDuration(double seconds) {
  auto whole = static_cast<int64_t>(std::clamp(seconds + 0.5, 0.0, 1e15));
  Text text{};
  if (whole >= 3600)
    std::snprintf(text.data(), text.size(),
                  "%" PRId64 ":%02" PRId64 ":%02" PRId64, whole / 3600,
                  whole / 60 % 60, whole % 60);
  else
    std::snprintf(text.data(), text.size(), "%" PRId64 ":%02" PRId64,
                  whole / 60, whole % 60);
  return text;
}

/// A line that wrapped could not be redrawn, so the bar gives way to the text.
void drawBar(const Text &text, double fraction, bool isLast) {
  constexpr int widest = 24;
  int room = terminalWidth() - 1;
  int width = std::min(
      widest,
      room - 3 - static_cast<int>(std::string_view(text.data()).size()));
  Text bar{};
  if (width >= 5) {
    auto filled = static_cast<int>(fraction * width);
    std::snprintf(bar.data(), bar.size(), "[%.*s%*s] ", filled,
                  "########################", width - filled, "");
  }
  std::fprintf(stderr, "\r%s%.*s\033[K%s", bar.data(), room, text.data(),
               isLast ? "\n" : "");
}

} // namespace

Progress::Progress(const char *unit, int64_t total, int64_t doneBefore)
    : unit(unit), total(total), doneBefore(doneBefore), isBar(canRedraw()) {}

void Progress::update(int64_t done, int64_t examples,
                      std::optional<double> loss) {
  // The source of a stream, which has no total, shows the progress itself.
  if (total == 0)
    return;
  double now = stopwatch.seconds();
  bool isFirst = done == doneBefore + 1;
  bool isLast = done == total;
  if (isFirst) {
    firstSeconds = now;
    firstExamples = examples;
  }
  if (!isFirst && !isLast && now - lastShown < (isBar ? 0.1 : 10.0))
    return;
  lastShown = now;

  double seconds = isFirst ? now : now - firstSeconds;
  double rate =
      static_cast<double>(isFirst ? examples : examples - firstExamples) /
      seconds;
  double left = seconds /
                static_cast<double>(isFirst ? 1 : done - doneBefore - 1) *
                static_cast<double>(total - done);
  Text lossText{};
  if (loss)
    std::snprintf(lossText.data(), lossText.size(), "  loss %#.4g", *loss);
  Text text{};
  std::snprintf(text.data(), text.size(),
                "%s %" PRId64 "/%" PRId64 "%s  %.*f examples/s  %s %s", unit,
                done, total, lossText.data(), rate < 100 ? 1 : 0, rate,
                formatDuration(isLast ? now : left).data(),
                isLast ? "in all" : "left");
  if (isBar)
    drawBar(text, static_cast<double>(done) / static_cast<double>(total),
            isLast);
  else
    std::fprintf(stderr, "%s\n", text.data());
}

} // namespace epl::runtime
