// From a model in local form to an executable.

#ifndef EPL_CODEGEN_CODEGEN_H
#define EPL_CODEGEN_CODEGEN_H

#include "epl/Dialect/Exec/Ops.h"

namespace epl::codegen {

/// Every dialect that a model passes through on its way to the exec form.
void registerDialects(mlir::DialectRegistry &registry);

/// Registers the back end's passes, and the pipeline --epl-lower-to-exec.
void registerPasses();

/// Replaces the module's model by a program whose memory is planned.
mlir::FailureOr<exec::ProgramOp> lowerToProgram(mlir::ModuleOp module);

/// On an exec.buffer: it holds gradients, copies or updates of weights.
inline constexpr llvm::StringLiteral ofWeightsAttrName = "exec.of_weights";

/// On a step of a section that repeats: only the last micro-batch runs it.
inline constexpr llvm::StringLiteral lastOnlyAttrName = "exec.last_only";

/// On an exec.receive: the offset of memory where its message can arrive early.
inline constexpr llvm::StringLiteral landingAttrName = "exec.landing";

/// The bytes at the end of a stage's arena that only `predict` uses, once the
/// memory is planned. A language model's logits can outweigh all of training.
int64_t predictBytesOf(exec::ProgramOp program, size_t stage);

/// When a buffer is in use, counted in operations.
struct Lifetime {
  exec::BufferOp buffer;
  int64_t first, last;
  /// It carries a micro-batch between sections, so each slot has a copy.
  bool inFrame = false;
};
std::vector<Lifetime> lifetimesOf(exec::FunctionOp function);

/// How many micro-batches a function holds at once.
int64_t slotsOf(exec::FunctionOp function);

/// How a GPU kernel walks memory, which sets the bandwidth that it reaches.
enum class MemoryPattern : uint8_t { Streaming, ColumnSums, Unvectorised };

/// What a kernel asks of a device. A fusion and its kernel carry it.
struct KernelCost {
  static KernelCost of(mlir::Operation *kernel);
  void attachTo(mlir::Operation *kernel) const;

  int64_t vectorOps = 0, bytes = 0;
  MemoryPattern pattern = MemoryPattern::Streaming;
  /// The loop iterations that one GPU thread runs one after another.
  int64_t serialSteps = 0;
};
inline constexpr llvm::StringLiteral costAttrName = "exec.cost";

/// On a program: the lists of pipeline.replica_shares and cluster.placement.
inline constexpr llvm::StringLiteral sharesAttrName = "exec.shares",
                                     placementAttrName = "exec.placement";

/// How far to take a program. The later levels are bytes, not text.
enum class Level : uint8_t {
  Exec,
  Manifest,
  Gpu,
  Nvvm,
  LLVM,
  Assembly,
  Object,
  Executable
};

struct CpuOptions {
  /// LLVM's name of the CPU; empty for this machine's.
  std::string cpu;
  Level level = Level::Executable;
  /// Holds the runtime's static libraries.
  std::string libraryFolder;
  /// Makes a library without the runtime, for an executable to load.
  bool shared = false;
};
mlir::FailureOr<std::string> compileForCpu(mlir::ModuleOp module,
                                           const CpuOptions &options);

/// Makes all that follows lower the module for NVIDIA's GPUs.
void selectCuda(mlir::ModuleOp module);
bool isForCuda(mlir::ModuleOp module);

struct CudaOptions {
  /// From `Gpu` to `Assembly`, its level is that of the GPU's code.
  CpuOptions host;
  /// Such as "sm_90". Empty for sm_80 and sm_90.
  std::vector<std::string> archs;
  /// Whether matmuls and convolutions may round f32 factors to TF32.
  bool allowsTf32 = false;
};
mlir::FailureOr<std::string> compileForCuda(mlir::ModuleOp module,
                                            const CudaOptions &options);

} // namespace epl::codegen

#endif // EPL_CODEGEN_CODEGEN_H
