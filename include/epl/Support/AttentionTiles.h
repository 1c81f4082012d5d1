// The sizes of attention's work on a GPU. The compiler picks kernels and sizes
// workspaces by them, and the runtime and its kernels follow them.

#ifndef EPL_SUPPORT_ATTENTIONTILES_H
#define EPL_SUPPORT_ATTENTIONTILES_H

#include <cstdint>

namespace epl::attention {

/// How many queries, or keys, one block of the fused kernels owns.
inline constexpr int fusedRows = 64;
/// What their gradient keeps of each query.
inline constexpr int summaryBytes = 16;
/// The unfused algorithm's rows of scores are a multiple of this, since tensor
/// cores want them to start on 16 bytes.
inline constexpr int scorePitch = 8;

inline constexpr int fusedWidths[] = {32, 64, 96, 128, 256};

/// The width of the fused kernels that take such heads, or 0 if none do.
constexpr int fusedWidth(int64_t keyWidth, int64_t valueWidth) {
  for (int width : fusedWidths)
    if (keyWidth <= width && valueWidth <= width)
      return width;
  return 0;
}

} // namespace epl::attention

#endif // EPL_SUPPORT_ATTENTIONTILES_H
