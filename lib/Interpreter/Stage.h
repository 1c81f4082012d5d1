// One stage's share of a step, and what the stages have in common.

#ifndef EPL_LIB_INTERPRETER_STAGE_H
#define EPL_LIB_INTERPRETER_STAGE_H

#include "Cursor.h"
#include "Devices.h"

#include <tuple>

namespace epl::interpreter {

/// What each device of a stage sent.
struct Message {
  SendOp send;
  /// By replica, then by place on the `split` axis.
  std::vector<std::vector<Tensor>> tensors;
};

struct Step {
  ModelOp model;
  const NamedTensors &state;
  const NamedTensors &batch;
  StepResult result;
  /// Messages on their way, by sender, receiver and tag.
  std::map<std::tuple<uint64_t, uint64_t, uint64_t>, std::deque<Message>> mail;
};

/// Runs a function's operations, each on every device before the next.
class Stage {
public:
  Stage(FunctionOp function, Step &step, const RunValues &values);

  const Cursor &getCursor() const { return cursor; }
  /// False at the end, and at a receive whose message has not been sent.
  bool canRun();
  mlir::LogicalResult runNext();

private:
  mlir::LogicalResult runOnAllDevices(mlir::Operation *op);
  std::deque<Message> &inbox(ReceiveOp op);
  void send(SendOp op);
  mlir::LogicalResult receive(ReceiveOp op);

  ParameterOp lookUp(mlir::FlatSymbolRefAttr name);
  /// Keeps the first device's tensor, and checks each other's against it.
  mlir::LogicalResult record(mlir::Operation *op, NamedTensors &tensors,
                             llvm::StringRef what, llvm::StringRef name,
                             const Tensor &tensor, int64_t rank) const;

  mlir::LogicalResult run(InputOp op, int64_t rank);
  mlir::LogicalResult run(OutputOp op, int64_t rank);
  mlir::LogicalResult run(ReadOp op, int64_t rank);
  mlir::LogicalResult run(WriteOp op, int64_t rank);
  mlir::LogicalResult run(GradientOp op, int64_t rank);
  mlir::LogicalResult run(RunValueOp op, int64_t rank);
  mlir::LogicalResult run(YieldOp op, int64_t rank);
  mlir::LogicalResult run(AccumulateOp op, int64_t rank);

  uint64_t index;
  Step &step;
  Devices devices;
  Cursor cursor;
};

} // namespace epl::interpreter

#endif // EPL_LIB_INTERPRETER_STAGE_H
