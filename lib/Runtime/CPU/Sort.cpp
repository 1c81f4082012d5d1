// The stable order of each row's elements, and its inverse.

#include "LibraryCalls.h"
#include "Support.h"

#include <nlohmann/json.hpp>

#include <cmath>
#include <numeric>

namespace epl::runtime::cpu {
namespace {

template <typename Key>
class Sort final : public LibraryCall {
public:
  explicit Sort(const Call &call)
      : rows(call.inputs[0].shape[0]), length(call.inputs[0].shape[1]),
        keysOffset(call.inputs[0].offset), orderOffset(call.outputs[0].offset),
        placesOffset(call.outputs[1].offset),
        descending(call.attributes.value("descending", false)) {}

  void run(std::byte *arena, std::byte * /*scratch*/) override {
    int64_t parts = std::min<int64_t>(threads, rows);
    parallelFor(threads, parts, [&](int64_t part, int) {
      Range own = share(rows, part, parts);
      for (int64_t row = own.begin; row < own.end; ++row)
        sortRow(at<Key>(arena, keysOffset) + row * length,
                at<int64_t>(arena, orderOffset) + row * length,
                at<int64_t>(arena, placesOffset) + row * length);
    });
  }

private:
  static bool isBelow(Key a, Key b) {
    return a < b || (std::isnan(b) && !std::isnan(a));
  }

  // std::stable_sort would allocate.
  void sortRow(const Key *keys, int64_t *order, int64_t *places) const {
    std::iota(order, order + length, 0);
    std::sort(order, order + length, [&](int64_t i, int64_t j) {
      if (isBelow(keys[i], keys[j]))
        return !descending;
      return isBelow(keys[j], keys[i]) ? descending : i < j;
    });
    for (int64_t place = 0; place < length; ++place)
      places[order[place]] = place;
  }

  int64_t rows, length, keysOffset, orderOffset, placesOffset;
  bool descending;
  int threads = omp_get_max_threads();
};

} // namespace

std::unique_ptr<LibraryCall> prepareSort(const Call &call) {
  call.requireCounts(1, 2);
  const View &keys = call.inputs[0];
  require(keys.shape.size() == 2, "the keys must be a matrix");
  for (const View &result : call.outputs)
    require(result.shape == keys.shape && result.type == ElementType::I64,
            "the results must be i64, in the keys' shape");
  if (keys.type == ElementType::F32)
    return std::make_unique<Sort<float>>(call);
  if (keys.type == ElementType::I32)
    return std::make_unique<Sort<int32_t>>(call);
  require(keys.type == ElementType::I64, "the keys must be f32, i32 or i64");
  return std::make_unique<Sort<int64_t>>(call);
}

} // namespace epl::runtime::cpu
