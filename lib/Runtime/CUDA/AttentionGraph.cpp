// The only file that includes cuDNN's frontend. No test without a GPU can run
// its plans, so it keeps to the calls that have run on one.

#include "AttentionGraph.h"

#include <stdexcept>

#if __has_include(<cudnn_frontend.h>)

#define NV_CUDNN_FRONTEND_USE_DYNAMIC_LOADING
#define CUDNN_FRONTEND_SKIP_JSON_LIB
#include <cudnn_frontend.h>

void *cudnn_frontend::cudnn_dlhandle = nullptr;

namespace epl::runtime::cuda {
namespace {

namespace frontend = cudnn_frontend;
using enum AttentionProblem::Id;

void check(frontend::error_t status) {
  if (status.is_bad())
    throw std::runtime_error(status.get_message());
}

int64_t uidOf(int id) { return id + 1; }

class FrontendGraph final : public AttentionGraph {
public:
  FrontendGraph(cudnnHandle_t handle, const AttentionProblem &problem)
      : handle(handle), problem(problem) {
    graph.set_io_data_type(problem.isBrainFloat ? frontend::DataType_t::BFLOAT16
                                                : frontend::DataType_t::HALF);
    graph.set_intermediate_data_type(frontend::DataType_t::FLOAT);
    graph.set_compute_data_type(frontend::DataType_t::FLOAT);
    if (problem.isGrad)
      addGradient();
    else
      addForward();
    check(graph.build(handle, {frontend::HeurMode_t::A}));
    check(graph.get_workspace_size(neededBytes));
  }

  int64_t workspaceBytes() const override { return neededBytes; }

  void execute(const Pointers &pointers, void *workspace) override {
    std::unordered_map<int64_t, void *> byUid;
    for (int id = 0; id < problem.tensorCount(); ++id)
      byUid[uidOf(id)] = pointers[id];
    check(graph.execute(handle, byUid, workspace));
  }

private:
  using Tensor = frontend::graph::Tensor_attributes;

  void describe(Tensor &tensor, AttentionProblem::Id id) const {
    const AttentionProblem::Tensor &own = problem.tensors[id];
    tensor.set_uid(uidOf(id));
    tensor.set_dim({own.shape.begin(), own.shape.end()});
    tensor.set_stride({own.strides.begin(), own.strides.end()});
    if (id == Stats)
      tensor.set_data_type(frontend::DataType_t::FLOAT);
  }

  std::shared_ptr<Tensor> input(AttentionProblem::Id id) {
    Tensor tensor;
    describe(tensor, id);
    return graph.tensor(tensor);
  }

  void output(Tensor &tensor, AttentionProblem::Id id) const {
    describe(tensor, id);
    tensor.set_output(true);
  }

  void addForward() {
    frontend::graph::SDPA_attributes options;
    options.set_attn_scale(problem.scale).set_causal_mask(problem.causal);
    options.set_generate_stats(true);
    auto results = graph.sdpa(input(Q), input(K), input(V), options);
    output(*results[0], Out);
    output(*results[1], Stats);
  }

  void addGradient() {
    frontend::graph::SDPA_backward_attributes options;
    options.set_attn_scale(problem.scale).set_causal_mask(problem.causal);
    options.set_deterministic_algorithm(true);
    auto results = graph.sdpa_backward(input(Q), input(K), input(V), input(Out),
                                       input(OutGrad), input(Stats), options);
    output(*results[0], QGrad);
    output(*results[1], KGrad);
    output(*results[2], VGrad);
  }

  cudnnHandle_t handle;
  AttentionProblem problem;
  frontend::graph::Graph graph;
  int64_t neededBytes = 0;
};

} // namespace

AttentionGraph *buildAttentionGraph(void *library, cudnnContext *handle,
                                    const AttentionProblem &problem) {
  frontend::cudnn_dlhandle = library;
  return new FrontendGraph(handle, problem);
}

} // namespace epl::runtime::cuda

#else

epl::runtime::cuda::AttentionGraph *
epl::runtime::cuda::buildAttentionGraph(void *, cudnnContext *,
                                        const AttentionProblem &) {
  throw std::runtime_error("EPL's runtime was built without cuDNN's frontend");
}

#endif
