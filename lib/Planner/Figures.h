// What each device computes, sends and holds, read from the real plan.

#ifndef EPL_LIB_PLANNER_FIGURES_H
#define EPL_LIB_PLANNER_FIGURES_H

#include "Simulator.h"
#include "epl/Transforms/PipelineSchedule.h"

namespace epl {

/// Of one device of a stage, in one training step.
struct StageFigures {
  int64_t data = 1, split = 1;
  double flops = 0;
  /// What kernels and library calls read and write, each operand once.
  double movedBytes = 0;
  /// Of matmuls, in all replicas, without those that are done again.
  double modelFlops = 0;
  int64_t sentBytes = 0, launches = 0, calls = 0, collectives = 0;
  int64_t weights = 0, gradients = 0, optimizer = 0, activations = 0;
  /// The sizes of the two arenas, and of the first in a job that predicts.
  int64_t peak = 0, host = 0, predictPeak = 0;
  int64_t slots = 1;
};

struct Figures {
  int64_t most(int64_t StageFigures::*figure) const {
    return std::ranges::max(stages, {}, figure).*figure;
  }
  /// Against the data sheets' rates. This needs a forecast.
  double modelFlopsUtilization() const;
  /// By the forecast if there is a cluster.spec, and otherwise by FLOPs alone.
  double idleFraction() const;
  /// Of a stage, over the kinds of replica.
  double meanSeconds(int64_t stage, double RankForecast::*kind) const;

  Config config;
  std::vector<StageFigures> stages;
  PipelineSchedule pipelineSchedule;
  int64_t batch = 0, microBatches = 1, expertDevices = 1, contextDevices = 1;
  /// Of the matmuls' factors.
  mlir::Type element;

  std::optional<DeviceMap> map;
  Forecast forecast;
};

/// Lowers the module's local model, and reads the result.
mlir::FailureOr<Figures> measure(mlir::ModuleOp module, bool forecasts);

} // namespace epl

#endif // EPL_LIB_PLANNER_FIGURES_H
