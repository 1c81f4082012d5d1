#include "Costs.h"

#include "epl/Codegen/Codegen.h"

using namespace mlir;

namespace epl {

Work workOf(exec::LaunchOp launch, SymbolTable &kernels) {
  auto cost = codegen::KernelCost::of(kernels.lookup(launch.getKernel()));
  return {.kind = Work::Kind::Kernel,
          .vectorOps = static_cast<double>(cost.vectorOps),
          .bytes = static_cast<double>(cost.bytes),
          .isOnHost =
              llvm::any_of(launch.getBuffers().getTypes(), exec::isOnHost),
          .pattern = cost.pattern,
          .serialSteps = static_cast<double>(cost.serialSteps)};
}

static MemRefType typeOf(Value view) {
  return cast<MemRefType>(view.getType());
}

static double sizeOf(Value view, int64_t dim) {
  return static_cast<double>(
      typeOf(view).getDimSize(dim < 0 ? typeOf(view).getRank() + dim : dim));
}

/// Counts an element once, however often a stride of 0 repeats it.
static double storedBytes(Value view) {
  auto bytes =
      static_cast<double>(nn::elementBytes(typeOf(view).getElementType()));
  for (auto [size, stride] : llvm::zip(
           typeOf(view).getShape(), typeOf(view).getStridesAndOffset().first))
    bytes *= stride == 0 ? 1 : static_cast<double>(size);
  return bytes;
}

/// Whether 16-bit rows or columns start off a 16-byte boundary, or end off one.
static bool isMisaligned(Value matrix) {
  ArrayRef<int64_t> sizes = typeOf(matrix).getShape().take_back(2);
  return !typeOf(matrix).getElementType().isF32() &&
         llvm::any_of(sizes, [](int64_t size) { return size % 8 != 0; });
}

static void describeAttention(exec::LibraryCall call, Work &work) {
  ValueRange in = call.getInputs();
  DictionaryAttr options = exec::optionsOf(call);
  auto isSet = [&](StringRef name) {
    auto flag = options.getAs<BoolAttr>(name);
    return flag && flag.getValue();
  };
  // Tiles that the mask or the end of the sequence cuts are computed whole.
  constexpr double tile = 128;
  double queries = sizeOf(in[0], 2), keys = sizeOf(in[1], 2), seen = keys;
  if (isSet("causal"))
    seen = (keys + tile) / 2;
  if (auto left = options.getAs<IntegerAttr>("window_left")) {
    auto right = options.getAs<IntegerAttr>("window_right");
    if (right || isSet("causal"))
      seen = std::min(seen,
                      tile + static_cast<double>(left.getInt() +
                                                 (right ? right.getInt() : 0)));
  }
  auto tiled = [&](double size) {
    return size > tile ? std::ceil(size / tile) * tile : size;
  };
  auto algorithm = options.getAs<StringAttr>("algorithm");
  work.kind = Work::Kind::Attention;
  double computed = tiled(queries) * (seen < keys ? seen : tiled(keys));
  work.scores = sizeOf(in[0], 0) * sizeOf(in[0], 1) * computed;
  work.flops *= computed / (queries * keys);
  work.headSize = typeOf(in[0]).getShape().back();
  work.isBackward = call.getRoutine() == "attention_grad";
  work.usesCudnn = algorithm && algorithm == "cudnn";
  work.hasBias = isSet("has_bias");
  work.hasDropout = options.getAs<FloatAttr>("dropout").getValueAsDouble() > 0;
}

Work workOf(exec::LibraryCall call) {
  StringRef routine = call.getRoutine();
  ValueRange in = call.getInputs(), out = call.getOutputs();
  Work work{.element = typeOf(in[0]).getElementType(),
            .flops = static_cast<double>(call.getFlops())};
  // Of the room for a grouped matmul's rows, only the real ones are touched.
  double realShare = routine == "grouped_matmul"
                         ? work.flops / (2 * sizeOf(in[0], 0) *
                                         sizeOf(in[0], 1) * sizeOf(out[0], -1))
                         : 1;
  for (ValueRange views : {in, out})
    for (Value view : views)
      work.bytes +=
          storedBytes(view) * (typeOf(view).getRank() == 2 ? realShare : 1);

  if (routine.ends_with("matmul")) {
    work.isMisaligned = isMisaligned(in[0]) || isMisaligned(in[1]);
    if (exec::optionsOf(call).contains("adds"))
      work.bytes += storedBytes(out[0]);
  } else if (routine.starts_with("conv")) {
    Value filter = routine == "conv_filter_grad" ? out[0] : in[1];
    work.kind = Work::Kind::Convolution;
    work.isMisaligned = typeOf(filter).getDimSize(1) % 8 != 0;
  } else if (routine.starts_with("attention")) {
    describeAttention(call, work);
  } else {
    work.kind = Work::Kind::Kernel;
    work.flops = 0;
    work.vectorOps = work.bytes;
  }
  return work;
}

} // namespace epl
