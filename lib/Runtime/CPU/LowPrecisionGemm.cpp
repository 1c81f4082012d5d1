// Matmuls of f16 or bf16 matrices, summed in f32.

#include "Gemm.h"
#include "OneDnn.h"
#include "Simd.h"
#include "epl/Runtime/BrainFloat.h"

#include <atomic>
#include <unordered_map>

namespace epl::runtime::cpu {
namespace {

using dnnl::memory;

memory::desc describe(const Operand &operand,
                      const std::vector<int64_t> &batchShape) {
  memory::dims dims = batchShape, strides = operand.batchStrides;
  dims.insert(dims.end(), {operand.rows, operand.columns});
  strides.push_back(operand.transposed ? 1 : operand.leading);
  strides.push_back(operand.transposed ? operand.leading : 1);
  return {dims,
          operand.type == ElementType::F32 ? memory::data_type::f32
                                           : memory::data_type::bf16,
          strides};
}

/// Empty unless the CPU multiplies bf16, and oneDNN has a kernel that does.
dnnl::matmul::primitive_desc findNativeGemm(const Gemm &product) {
  constexpr auto needed =
      static_cast<unsigned>(dnnl::cpu_isa::avx512_core_bf16);
  if (product.a.type != ElementType::BF16 || !usesLowPrecisionArithmetic() ||
      (static_cast<unsigned>(dnnl::get_effective_cpu_isa()) & needed) != needed)
    return {};
  // oneDNN reads a stride of 0 as a tensor without elements.
  for (const Operand *operand : {&product.a, &product.b, &product.c})
    if (std::ranges::count(operand->batchStrides, 0) > 0)
      return {};
  dnnl::primitive_attr attributes = primitiveAttributes();
  if (product.adds) {
    dnnl::post_ops sum;
    sum.append_sum();
    attributes.set_post_ops(sum);
  }
  dnnl::matmul::primitive_desc found(
      engine(), describe(product.a, product.batchShape),
      describe(product.b, product.batchShape),
      describe(product.c, product.batchShape), attributes,
      /*allow_empty=*/true);
  if (!found || !std::string_view(found.impl_info_str()).starts_with("brg"))
    return {};
  return found;
}

class NativeGemm final : public LibraryCall {
public:
  NativeGemm(const Gemm &product, const dnnl::matmul::primitive_desc &desc)
      : primitive(desc), stream(engine()),
        offsets{{DNNL_ARG_SRC, product.a.offset},
                {DNNL_ARG_WEIGHTS, product.b.offset},
                {DNNL_ARG_DST, product.c.offset}},
        arguments{{DNNL_ARG_SRC, {desc.src_desc(), engine(), nullptr}},
                  {DNNL_ARG_WEIGHTS, {desc.weights_desc(), engine(), nullptr}},
                  {DNNL_ARG_DST, {desc.dst_desc(), engine(), nullptr}},
                  {DNNL_ARG_SCRATCHPAD,
                   {desc.scratchpad_desc(), engine(), nullptr}}} {}

  size_t scratchBytes() const override {
    return arguments.at(DNNL_ARG_SCRATCHPAD).get_desc().get_size();
  }

  void run(std::byte *arena, std::byte *scratch) override {
    for (auto [argument, offset] : offsets)
      arguments.at(argument).set_data_handle(arena + offset);
    arguments.at(DNNL_ARG_SCRATCHPAD).set_data_handle(scratch);
    primitive.execute(stream, arguments);
    stream.wait();
  }

private:
  dnnl::matmul primitive;
  dnnl::stream stream;
  std::unordered_map<int, int64_t> offsets;
  std::unordered_map<int, memory> arguments;
};

template <typename From, typename To>
void convert(const From *source, int64_t sourceLeading, To *target,
             int64_t targetLeading, int64_t lines, int64_t length) {
  vectorise([&]<int Lanes>() EPL_INLINE {
    for (int64_t line = 0; line < lines; ++line)
      for (int64_t i = 0; i < length; ++i)
        target[line * targetLeading + i] =
            To(static_cast<float>(source[line * sourceLeading + i]));
  });
}

/// Widens a block at a time, so that no whole f32 copy is needed.
template <typename Narrow>
class WidenedGemm final : public LibraryCall, Gemm {
public:
  explicit WidenedGemm(const Gemm &product) : Gemm(product) {
    constexpr int64_t maxSide = 512, maxDepth = 1024, minRows = 32;
    int64_t across = divideUp(c.columns, maxSide);
    int64_t down = std::max(divideUp(c.rows, maxSide),
                            std::min(divideUp(threads, batches * across),
                                     divideUp(c.rows, minRows)));
    block = {divideUp(c.rows, down), divideUp(c.columns, across),
             std::min(a.columns, maxDepth)};
    left = workspace.add(block.rows * block.depth);
    right = workspace.add(block.depth * block.columns);
    sums = workspace.add(block.rows * block.columns);
  }

  size_t scratchBytes() const override { return threads * workspace.bytes(); }

  void run(std::byte *arena, std::byte *scratch) override {
    int64_t down = divideUp(c.rows, block.rows);
    int64_t across = divideUp(c.columns, block.columns);
    parallelFor(threads, batches * down * across,
                [&](int64_t task, int thread) {
                  multiplyBlock(arena, scratch + thread * workspace.bytes(),
                                task / (down * across),
                                runOf(task / across % down, block.rows, c.rows),
                                runOf(task % across, block.columns, c.columns));
                });
    require(!failed, "routine 'matmul': oneDNN's sgemm failed");
  }

private:
  static Range runOf(int64_t index, int64_t length, int64_t size) {
    return {index * length, std::min((index + 1) * length, size)};
  }

  /// Keeps the operand's own order.
  Matrix widen(std::byte *arena, const Operand &operand, int64_t batch,
               Range rows, Range columns, float *target) const {
    if (operand.transposed)
      std::swap(rows, columns);
    convert(
        at<Narrow>(arena, operand.offset) + operand.startOf(batchShape, batch) +
            rows.begin * operand.leading + columns.begin,
        operand.leading, target, columns.size(), rows.size(), columns.size());
    return {target, columns.size(), operand.transposed};
  }

  void multiplyBlock(std::byte *arena, std::byte *local, int64_t batch,
                     Range rows, Range columns) {
    bool rounds = c.type != ElementType::F32;
    Matrix result = rounds ? Matrix{at(local, sums), columns.size(), false}
                           : c.matrix(arena, batchShape, batch)
                                 .from(rows.begin, columns.begin);
    for (int64_t step = 0; step * block.depth < a.columns; ++step) {
      Range depth = runOf(step, block.depth, a.columns);
      if (!sgemm({{rows.size(), columns.size(), depth.size()},
                  widen(arena, a, batch, rows, depth, at(local, left)),
                  widen(arena, b, batch, depth, columns, at(local, right)),
                  result,
                  adds || step > 0}))
        failed = true;
    }
    if (rounds)
      convert(result.data, result.leading,
              at<Narrow>(arena, c.offset) + c.startOf(batchShape, batch) +
                  rows.begin * c.leading + columns.begin,
              c.leading, rows.size(), columns.size());
  }

  BlockShape block{};
  ScratchLayout workspace; // of one thread
  int64_t left, right, sums;
  std::atomic<bool> failed = false;
};

} // namespace

bool &usesLowPrecisionArithmetic() {
  static bool uses = true;
  return uses;
}

std::unique_ptr<LibraryCall> prepareLowPrecisionGemm(const Gemm &product) {
  if (dnnl::matmul::primitive_desc native = findNativeGemm(product))
    return std::make_unique<NativeGemm>(product, native);
  if (product.a.type == ElementType::BF16)
    return std::make_unique<WidenedGemm<BrainFloat>>(product);
  return std::make_unique<WidenedGemm<_Float16>>(product);
}

} // namespace epl::runtime::cpu
