#include "Units.h"

#include "llvm/Support/FormatVariadic.h"

namespace epl {

static std::string scaled(double value, double base,
                          llvm::ArrayRef<const char *> units) {
  for (; value >= base && units.size() > 1; units = units.drop_front())
    value /= base;
  return llvm::formatv("{0:F1} {1}", value, units.front());
}

std::string formatBytes(int64_t bytes) {
  return scaled(static_cast<double>(bytes), 1024,
                {"B", "KiB", "MiB", "GiB", "TiB"});
}

std::string formatSeconds(double seconds) {
  return seconds >= 1 ? llvm::formatv("{0:F2} s", seconds).str()
                      : scaled(seconds * 1e6, 1000, {"us", "ms"});
}

std::string formatFlops(double flops) {
  return scaled(flops, 1000,
                {"FLOP", "kFLOP", "MFLOP", "GFLOP", "TFLOP", "PFLOP"});
}

} // namespace epl
