// A matmul for each group of sorted rows. The groups' sizes change from step to
// step, so each run shares the work out anew.

#include "Gemm.h"
#include "LibraryCalls.h"

#include <nlohmann/json.hpp>

#include <atomic>
#include <numeric>
#include <span>

namespace epl::runtime::cpu {
namespace {

class GroupedMatmul final : public LibraryCall {
public:
  explicit GroupedMatmul(const Call &call)
      : a(call.inputs[0]), b(call.inputs[1]), c(call.outputs[0]),
        sumsRows(!c.batchStrides.empty()),
        adds(call.attributes.value("adds", false)),
        sizesOffset(call.inputs[2].offset), groups(call.inputs[2].shape) {
    require(a.rows == c.rows && a.columns == b.rows && b.columns == c.columns,
            "the shapes do not agree");
    require(!c.transposed, "the result must be row-major");
    tasks.reserve(groups[0] + tasksPerThread * threads);
  }

  size_t scratchBytes() const override { return gemm.scratchBytes(); }

  void run(std::byte *arena, std::byte *scratch) override {
    planTasks(
        {at<int64_t>(arena, sizesOffset), static_cast<size_t>(groups[0])});
    parallelFor(threads, std::ssize(tasks), [&](int64_t task, int thread) {
      multiply(arena, tasks[task], scratch, thread);
    });
    require(!failed, "routine 'grouped_matmul': oneDNN's sgemm failed");
  }

private:
  static constexpr int64_t tasksPerThread = 4;

  /// Some columns of one group's result.
  struct Task {
    int64_t group;
    Range rows, columns;
  };

  /// The largest come first, so that the threads end together.
  void planTasks(std::span<const int64_t> sizes) {
    int64_t total = std::reduce(sizes.begin(), sizes.end()), first = 0;
    require(
        std::ranges::min(sizes) >= 0 && total <= (sumsRows ? b.rows : a.rows),
        "routine 'grouped_matmul': the groups have more rows than there are");
    int64_t perTask = threads == 1 ? total : total / tasksPerThread / threads;
    tasks.clear();
    for (int64_t group = 0; group < std::ssize(sizes); ++group) {
      Range rows{first, first + sizes[group]};
      first = rows.end;
      int64_t parts = std::clamp<int64_t>(rows.size() / (perTask + 1), 1,
                                          divideUp(c.columns, 4 * panelWidth));
      for (int64_t part = 0; part < parts; ++part)
        tasks.push_back(
            {group, rows, shareInUnits(c.columns, part, parts, panelWidth)});
    }
    std::ranges::sort(tasks, std::greater(), [](const Task &task) {
      return task.rows.size() * task.columns.size();
    });
  }

  void multiply(std::byte *arena, const Task &task, std::byte *scratch,
                int thread) {
    auto matrixOf = [&](const Operand &operand) {
      if (operand.batchStrides.empty())
        return operand.matrix(arena, {}, 0);
      return operand.matrix(arena, groups, task.group);
    };
    int64_t row = task.rows.begin, column = task.columns.begin;
    Matrix left =
        sumsRows ? matrixOf(a).from(0, row) : matrixOf(a).from(row, 0);
    Matrix right = matrixOf(b).from(sumsRows ? row : 0, column);
    Matrix result = matrixOf(c).from(sumsRows ? 0 : row, column);
    BlockShape shape{sumsRows ? c.rows : task.rows.size(), task.columns.size(),
                     sumsRows ? task.rows.size() : a.columns};
    if (task.rows.empty()) {
      for (int64_t i = 0; !adds && i < shape.rows; ++i)
        std::fill_n(result.from(i, 0).data, shape.columns, 0);
      return;
    }
    if (!gemm.runAlone({shape, left, right, result, adds}, scratch, thread))
      failed = true;
  }

  Operand a, b, c;
  /// Whether the groups divide the sum, and each has a result of its own.
  bool sumsRows;
  bool adds;
  int64_t sizesOffset;
  /// Their number, as a batch's shape.
  std::vector<int64_t> groups;
  int threads = c.rows * c.columns * a.columns < Gemm::minParallelWork
                    ? 1
                    : omp_get_max_threads();
  FloatGemm gemm{{c.rows, c.columns, a.columns}, a.transposed, threads};
  std::vector<Task> tasks;
  std::atomic<bool> failed = false;
};

} // namespace

std::unique_ptr<LibraryCall> prepareGroupedMatmul(const Call &call) {
  call.requireCounts(3, 1);
  const std::vector<int64_t> &b = call.inputs[1].shape,
                             &c = call.outputs[0].shape;
  require(call.inputs[0].shape.size() == 2 && b.size() * c.size() == 6 &&
              std::min(b.size(), c.size()) == 2 &&
              call.inputs[2].type == ElementType::I64 &&
              call.inputs[2].shape == std::vector{(b.size() == 3 ? b : c)[0]},
          "each group needs a matrix and an i64 size");
  return std::make_unique<GroupedMatmul>(call);
}

} // namespace epl::runtime::cpu
