// cuDNN's attention, at the seam of lib/Runtime/CUDA/AttentionGraph.h. It takes
// what cuDNN's frontend takes, and wants the workspace that an H100 wanted.

#include "../../lib/Runtime/CUDA/AttentionGraph.h"
#include "Floats.h"
#include "Machine.h"

#include <cudnn.h>

#include <algorithm>
#include <cmath>
#include <numeric>

namespace emulator {
namespace {

using epl::runtime::cuda::AttentionGraph;
using epl::runtime::cuda::AttentionProblem;
using enum AttentionProblem::Id;
using Tensor = AttentionProblem::Tensor;
using Row = std::vector<double>;

int64_t extentOf(const Tensor &tensor) {
  int64_t last = 0;
  for (size_t dim = 0; dim < 4; ++dim)
    last += (tensor.shape[dim] - 1) * tensor.strides[dim];
  return last + 1;
}

void validate(const AttentionProblem &problem) {
  auto [batch, heads, queries, width] = problem.tensors[Q].shape;
  int64_t keyHeads = problem.tensors[K].shape[1];
  int64_t keys = problem.tensors[K].shape[2];
  require(settings().fault != "no-attention", "no engine takes this graph");
  require(settings().arch >= 80, "attention needs Ampere or later");
  require(width % 8 == 0 && width <= (settings().arch == 90 ? 256 : 128),
          "heads of ", width, " are not supported");
  require(heads % keyHeads == 0, "the key's heads must divide the query's");
  require(queries > 1 || keys > 1, "s_q = s_kv = 1 is not supported");
  require(!problem.causal || queries == keys,
          "only square causal masks have run on a GPU");
  for (int id = 0; id < problem.tensorCount(); ++id) {
    const Tensor &tensor = problem.tensors[id];
    if (id == Stats) {
      require(tensor == Tensor{{batch, heads, queries, 1},
                               {heads * queries, queries, 1, 1}},
              "the statistics must be a packed BHSD tensor");
      continue;
    }
    bool isOfKeys = id == K || id == V || id == KGrad || id == VGrad;
    require(tensor.shape == std::array{batch, isOfKeys ? keyHeads : heads,
                                       isOfKeys ? keys : queries, width},
            "the shapes of attention do not agree");
    require(tensor.strides[3] == 1, "the last stride must be 1");
    for (size_t dim = 0; dim < 3; ++dim)
      require(tensor.strides[dim] > 0 && tensor.strides[dim] % 8 == 0,
              "strides must be positive multiples of 16 bytes");
  }
  require(!problem.isGrad || problem.tensors[Out] == problem.tensors[OutGrad],
          "the output and its gradient must have one layout");
}

/// One execution, a query at a time.
class Attention {
public:
  Attention(const AttentionProblem &problem,
            const AttentionGraph::Pointers &pointers)
      : problem(problem), width(problem.tensors[Q].shape[3]),
        keys(problem.tensors[K].shape[2]) {
    for (int id = 0; id < problem.tensorCount(); ++id) {
      Format format = problem.isBrainFloat ? Format::BF16 : Format::F16;
      arrays[id] = {
          machine().contentsOf(pointers[id], extentOf(problem.tensors[id]) *
                                                 (id == Stats ? 4 : 2)),
          id == Stats ? Format::F32 : format};
    }
  }

  void run() {
    auto [batch, heads, queries, columns] = problem.tensors[Q].shape;
    int64_t group = heads / problem.tensors[K].shape[1];
    for (example = 0; example < batch; ++example) {
      for (int64_t keyHead = 0; keyHead < heads / group; ++keyHead) {
        k.clear();
        v.clear();
        for (int64_t key = 0; key < keys; ++key) {
          k.push_back(load(K, keyHead, key));
          v.push_back(load(V, keyHead, key));
        }
        kGrad = vGrad = std::vector(keys, Row(width));
        for (int64_t head = keyHead * group; head < (keyHead + 1) * group;
             ++head)
          for (int64_t query = 0; query < queries; ++query)
            problem.isGrad ? differentiate(head, query) : attend(head, query);
        for (int64_t key = 0; key < keys && problem.isGrad; ++key) {
          store(KGrad, keyHead, key, kGrad[key]);
          store(VGrad, keyHead, key, vGrad[key]);
        }
      }
    }
  }

private:
  int64_t startOf(int id, int64_t head, int64_t row) const {
    const auto &strides = problem.tensors[id].strides;
    return example * strides[0] + head * strides[1] + row * strides[2];
  }

  Row load(int id, int64_t head, int64_t row) const {
    Row values(problem.tensors[id].shape[3]);
    int64_t at = startOf(id, head, row);
    for (double &value : values)
      value = arrays[id].get(at++);
    return values;
  }

  void store(int id, int64_t head, int64_t row, const Row &values) const {
    int64_t at = startOf(id, head, row);
    for (double value : values)
      arrays[id].set(at++, static_cast<float>(value));
  }

  static double dot(const Row &x, const Row &y) {
    return std::inner_product(x.begin(), x.end(), y.begin(), 0.0);
  }

  static void addScaled(Row &sums, double factor, const Row &terms) {
    for (size_t at = 0; at < sums.size(); ++at)
      sums[at] += factor * terms[at];
  }

  Row scoresOf(const Row &q, int64_t query) const {
    Row scores(problem.causal ? query + 1 : keys);
    for (size_t key = 0; key < scores.size(); ++key)
      scores[key] = problem.scale * dot(q, k[key]);
    return scores;
  }

  void attend(int64_t head, int64_t query) const {
    Row scores = scoresOf(load(Q, head, query), query), out(width);
    double largest = std::ranges::max(scores), total = 0;
    for (double score : scores)
      total += std::exp(score - largest);
    double lse = largest + std::log(total);
    for (size_t key = 0; key < scores.size(); ++key)
      addScaled(out, std::exp(scores[key] - lse), v[key]);
    store(Out, head, query, out);
    store(Stats, head, query, {lse});
  }

  void differentiate(int64_t head, int64_t query) {
    Row q = load(Q, head, query), grad = load(OutGrad, head, query);
    Row scores = scoresOf(q, query), qGrad(width);
    double lse = load(Stats, head, query).front();
    double overlap = settings().fault == "wrong-attention"
                         ? 0
                         : dot(grad, load(Out, head, query));
    for (size_t key = 0; key < scores.size(); ++key) {
      double probability = std::exp(scores[key] - lse);
      double scoreGrad =
          problem.scale * probability * (dot(grad, v[key]) - overlap);
      addScaled(qGrad, scoreGrad, k[key]);
      addScaled(kGrad[key], scoreGrad, q);
      addScaled(vGrad[key], probability, grad);
    }
    store(QGrad, head, query, qGrad);
  }

  const AttentionProblem &problem;
  std::array<FloatArray, Count> arrays{};
  int64_t width, keys, example = 0;
  /// Of the present head of keys.
  std::vector<Row> k, v, kGrad, vGrad;
};

class EmulatedGraph final : public AttentionGraph {
public:
  EmulatedGraph(cudnnHandle_t handle, const AttentionProblem &problem)
      : handle(handle), problem(problem) {
    validate(problem);
  }

  /// The scores' gradient in whole tiles, a sum for each query, and grouped
  /// keys' gradients for each head.
  int64_t workspaceBytes() const override {
    constexpr int64_t base = 256, tile = 128;
    if (settings().fault == "large-workspace")
      return int64_t{1} << 40;
    if (!problem.isGrad)
      return base;
    auto [batch, heads, queries, width] = problem.tensors[Q].shape;
    int64_t keys = problem.tensors[K].shape[2];
    int64_t tiles = (queries + tile - 1) / tile * ((keys + tile - 1) / tile);
    bool isGrouped = problem.tensors[K].shape[1] < heads;
    return base + batch * heads *
                      (2 * tiles * tile * tile + 4 * queries +
                       (isGrouped ? 4 * keys * width : 0));
  }

  void execute(const Pointers &pointers, void *workspace) override {
    auto isAligned = [](const void *address) {
      return reinterpret_cast<uint64_t>(address) % 16 == 0;
    };
    require(std::ranges::all_of(pointers, isAligned) && isAligned(workspace),
            "attention's tensors must start on 16 bytes");
    cudaStream_t stream = nullptr;
    cudnnGetStream(handle, &stream);
    machine().enqueueNow(stream, [problem = problem, pointers, workspace,
                                  bytes = workspaceBytes()] {
      // First, so that an operand within the workspace is spoilt.
      std::memset(machine().contentsOf(workspace, bytes), 0xff, bytes);
      Attention(problem, pointers).run();
    });
  }

private:
  cudnnHandle_t handle;
  AttentionProblem problem;
};

} // namespace

extern "C" __attribute__((visibility("default"))) AttentionGraph *
eplEmulateAttentionGraph(void *, cudnnHandle_t handle,
                         const AttentionProblem &problem) {
  return new EmulatedGraph(handle, problem);
}

} // namespace emulator
