#include "ZeroRows.h"

#include <atomic>
#include <bit>

namespace epl::runtime::cpu {
namespace {

/// Below this, copying a row costs a good part of multiplying it.
constexpr int64_t minSide = 48;
constexpr int64_t maxScratchFloats = 8 << 20;

/// Keeps the rows of a copy out of each other's cache sets.
constexpr int64_t strideFor(int64_t width) { return roundUp(width, 32) + 16; }

float *storedRow(Matrix matrix, int64_t row) {
  return matrix.data + row * matrix.leading;
}

uint32_t magnitudeBits(float number) {
  return std::bit_cast<uint32_t>(number) & 0x7FFFFFFFU;
}

bool isZero(const float *row, int64_t width) {
  constexpr int64_t run = 256;
  uint32_t bits = magnitudeBits(row[0]);
  for (int64_t first = 0; bits == 0 && first < width; first += run)
    for (int64_t i = first; i < std::min(first + run, width); ++i)
      bits |= magnitudeBits(row[i]);
  return bits == 0;
}

bool isFinite(const float *row, int64_t width) {
  // Only an exponent of all ones carries into the sign.
  uint32_t bits = 0;
  for (int64_t i = 0; i < width; ++i)
    bits |= magnitudeBits(row[i]) + 0x00800000U;
  return bits >> 31U == 0;
}

/// Calls `body(index)` for each of [0, count), in one run for each thread.
void forEachRow(int threads, int64_t count, auto body) {
  parallelFor(threads, threads, [&](int64_t part, int) {
    Range own = share(count, part, threads);
    for (int64_t index = own.begin; index < own.end; ++index)
      body(index);
  });
}

bool isFinite(Matrix matrix, int64_t rows, int64_t columns, int threads) {
  if (matrix.transposed)
    std::swap(rows, columns);
  std::atomic<bool> finite = true;
  forEachRow(threads, rows, [&](int64_t row) {
    if (!isFinite(storedRow(matrix, row), columns))
      finite = false;
  });
  return finite;
}

} // namespace

ZeroRowSkipper::ZeroRowSkipper(BlockShape shape, bool leftTransposed,
                               bool rightTransposed, int threads)
    : sumsTokens(leftTransposed), threads(threads),
      tokens(sumsTokens ? shape.depth : shape.rows),
      leftWidth(sumsTokens ? shape.rows : shape.depth),
      otherWidth(shape.columns) {
  int64_t fitting =
      std::min(tokens, maxScratchFloats /
                           (strideFor(leftWidth) + strideFor(otherWidth)));
  if ((leftTransposed && rightTransposed) ||
      std::min({fitting, leftWidth, otherWidth}) < minSide)
    return;
  chunk = fitting;
  layout.add(chunk * strideFor(leftWidth));
  otherAt = layout.add(chunk * strideFor(otherWidth));
}

bool ZeroRowSkipper::findsZeros(const GemmTask &task) {
  if (chunk == 0)
    return false;
  isSkipped.resize(tokens);
  forEachRow(threads, tokens, [&](int64_t token) {
    const float *left = storedRow(task.a, token);
    bool skips = isZero(left, leftWidth);
    if (sumsTokens) {
      const float *right = storedRow(task.b, token);
      skips = skips ? isFinite(right, otherWidth)
                    : isZero(right, otherWidth) && isFinite(left, leftWidth);
    }
    isSkipped[token] = skips ? 1 : 0;
  });
  if (std::ranges::count(isSkipped, 1) < tokens / 8 ||
      (!sumsTokens && !isFinite(task.b, leftWidth, otherWidth, threads)))
    return false;
  kept.clear();
  for (int64_t token = 0; token < tokens; ++token)
    if (isSkipped[token] == 0)
      kept.push_back(token);
  return true;
}

void ZeroRowSkipper::gather(Matrix source, int64_t width,
                            std::span<const int64_t> rows,
                            Matrix target) const {
  forEachRow(threads, std::ssize(rows), [&](int64_t index) {
    std::copy_n(storedRow(source, rows[index]), width,
                storedRow(target, index));
  });
}

void ZeroRowSkipper::scatter(Matrix source, std::span<const int64_t> rows,
                             const GemmTask &task) const {
  forEachRow(threads, std::ssize(rows), [&](int64_t index) {
    const float *from = storedRow(source, index);
    float *to = storedRow(task.c, rows[index]);
    if (task.adds)
      std::transform(from, from + otherWidth, to, to, std::plus());
    else
      std::copy_n(from, otherWidth, to);
  });
}

void ZeroRowSkipper::clearSkipped(const GemmTask &task) const {
  forEachRow(threads, task.shape.rows, [&](int64_t row) {
    if (sumsTokens ? kept.empty() : isSkipped[row] != 0)
      std::fill_n(storedRow(task.c, row), otherWidth, 0);
  });
}

bool ZeroRowSkipper::run(const GemmTask &task, const FloatGemm &gemm,
                         std::byte *gemmScratch, std::byte *scratch) const {
  if (!task.adds)
    clearSkipped(task);
  Matrix left{at(scratch, 0), strideFor(leftWidth), sumsTokens};
  Matrix other{at(scratch, otherAt), strideFor(otherWidth), false};
  int64_t chunks = divideUp(std::ssize(kept), chunk);
  for (int64_t number = 0; number < chunks; ++number) {
    Range own = share(std::ssize(kept), number, chunks);
    auto rows = std::span(kept).subspan(own.begin, own.size());
    gather(task.a, leftWidth, rows, left);
    if (sumsTokens)
      gather(task.b, otherWidth, rows, other);
    GemmTask dense =
        sumsTokens
            ? GemmTask{{leftWidth, otherWidth, own.size()},
                       left,
                       other,
                       task.c,
                       task.adds || number > 0}
            : GemmTask{
                  {own.size(), otherWidth, leftWidth}, left, task.b, other};
    if (!gemm.runShared(dense, gemmScratch))
      return false;
    if (!sumsTokens)
      scatter(other, rows, task);
  }
  return true;
}

} // namespace epl::runtime::cpu
