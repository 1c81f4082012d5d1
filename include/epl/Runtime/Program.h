// A compiled program, parsed from its manifest. See docs/program-format.md.

#ifndef EPL_RUNTIME_PROGRAM_H
#define EPL_RUNTIME_PROGRAM_H

#include "epl/Runtime/Abi.h"
#include "epl/Runtime/ElementType.h"
#include "epl/Runtime/Routine.h"

#include <map>
#include <variant>

namespace epl::runtime {

/// A dense, named tensor in the arena.
struct Tensor {
  std::string name;
  ElementType type = ElementType::F32;
  Shape shape;
  int64_t offset = 0;

  int64_t bytes() const { return elementCount(shape) * byteWidth(type); }
};

struct Initializer {
  enum class Kind : uint8_t { Constant, Uniform, Normal };
  Kind kind = Kind::Constant;
  double a = 0;
  double b = 0;
};

struct StateTensor : Tensor {
  enum class Role : uint8_t { Weight, Constant, Optimizer };
  Role role = Role::Weight;
  /// `name`, then its aliases.
  std::vector<std::string> names;
  std::optional<Initializer> initializer;
};

struct Output : Tensor {
  bool perExample = false;

  bool isScalar() const { return !perExample && elementCount(shape) == 1; }
};

struct ConstantBlock {
  int64_t offset;
  const std::byte *data;
  int64_t bytes;
};

enum class Reduction : uint8_t { Sum, Max, Min };

struct KernelOp {
  int64_t index;
  EplKernel entry;
  int64_t tasks;
  std::vector<int64_t> buffers;
};

struct CallOp {
  std::string routine;
  std::vector<View> inputs;
  std::vector<View> outputs;
  std::shared_ptr<const nlohmann::json> attributes;
};

struct ScalarOp {
  enum class Kind : uint8_t { Step, LearningRate, Key, Rank, ValidRows };
  Kind kind;
  int64_t index;
  int64_t offset;
};

struct CheckIndicesOp {
  ElementType type;
  int64_t count;
  int64_t offset;
  int64_t limit;
  std::string what;
};

struct AllReduceOp {
  size_t event;
  Reduction reduction;
  ElementType type;
  int64_t count;
  int64_t offset;
};

struct AllGatherOp {
  size_t event;
  int64_t bytes;
  int64_t source;
  int64_t offset;
};

struct WaitOp {
  size_t event;
};

struct Instruction {
  std::variant<KernelOp, CallOp, ScalarOp, CheckIndicesOp, AllReduceOp,
               AllGatherOp, WaitOp>
      op;
  std::string location;
};

struct Function {
  std::vector<Tensor> inputs;
  std::vector<Output> outputs;
  bool wholeBatches = true;
  std::vector<Instruction> instructions;
  /// Events are renumbered from 0, one for each collective.
  size_t eventCount = 0;
};

struct Program {
  int ranks = 1;
  int64_t batchSize = 0;
  int64_t arenaBytes = 0;
  std::string cpu;
  std::vector<std::string> cpuFeatures;
  std::vector<double> learningRates;
  std::vector<StateTensor> state;
  std::vector<ConstantBlock> constants;
  std::map<std::string, Function> functions;
};

/// The symbols of a generated object.
struct ProgramImage {
  const char *manifest;
  const EplKernel *kernels;
  const unsigned char *constants;
};

/// Throws std::runtime_error if the manifest breaks the contract.
Program parseProgram(const ProgramImage &image);

} // namespace epl::runtime

#endif // EPL_RUNTIME_PROGRAM_H
