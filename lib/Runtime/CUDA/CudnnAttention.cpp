// Attention by cuDNN, over as many heads at a time as the compiler has chosen.

#include "CUDA/Attention.h"
#include "CUDA/AttentionGraph.h"
#include "Support/Messages.h"

#include <dlfcn.h>
#include <map>

namespace epl::runtime::cuda {
namespace {

template <typename... Parts>
[[noreturn]] void failWithWayOut(const Parts &...parts) {
  fail(parts..., "; to use EPL's own kernels instead, parallelize with "
                 "attention.cudnn=false");
}

/// The frontend and cuDNN open these two by name alone. Once loaded from the
/// toolkit, they are found; if they are nowhere, whoever needs them says so.
void preloadToolkit() {
  for (const char *name : {"libcudart.so.13", "libnvrtc.so.13"})
    if (dlopen(name, RTLD_NOW) == nullptr)
      dlopen(concat(EPL_CUDA_LIBRARY_DIR, "/", name).c_str(), RTLD_NOW);
}

AttentionGraph *build(cudnnContext *handle, const AttentionProblem &problem) {
  void *library = dlopen("libcudnn.so.9", RTLD_NOW | RTLD_NOLOAD);
  auto *builder = reinterpret_cast<decltype(&buildAttentionGraph)>(
      dlsym(library, emulatedGraphSymbol));
  if (builder == nullptr) {
    preloadToolkit();
    builder = buildAttentionGraph;
  }
  try {
    return builder(library, handle, problem);
  } catch (const std::exception &error) {
    failWithWayOut("cuDNN refused this attention: ", error.what());
  }
}

/// A plan takes most of a second to build, so equal layers share theirs.
std::shared_ptr<AttentionGraph> planFor(Handles &handles,
                                        const AttentionProblem &problem) {
  static std::map<std::pair<cudnnContext *, AttentionProblem>,
                  std::weak_ptr<AttentionGraph>>
      plans;
  cudnnContext *handle = dnnOf(handles);
  std::weak_ptr<AttentionGraph> &known = plans[{handle, problem}];
  std::shared_ptr<AttentionGraph> plan = known.lock();
  if (!plan) {
    // The deleter keeps the handle alive for as long as the plan.
    plan.reset(build(handle, problem),
               [owner = handles.dnn](AttentionGraph *graph) mutable {
                 delete graph;
                 owner.reset();
               });
    known = plan;
  }
  return plan;
}

/// The stride of a dimension of size 1 means nothing to us, but cuDNN checks
/// it. It becomes that of a dimension outside all those to its right.
AttentionProblem::Tensor describe(const Operand &operand) {
  AttentionProblem::Tensor tensor{{1, 1, 1, 1}, {1, 1, 1, 1}};
  int64_t extent = 1;
  for (size_t dim = operand.shape.size(); dim-- > 0;) {
    tensor.shape[dim] = operand.shape[dim];
    tensor.strides[dim] =
        operand.shape[dim] > 1 ? operand.strides[dim] : extent;
    extent = std::max(extent, tensor.shape[dim] * tensor.strides[dim]);
  }
  return tensor;
}

struct Range {
  int64_t first, count;
};

void addPart(const AttentionCall &a, Range examples, Range heads,
             std::byte *workspace, int64_t workspaceBytes) {
  AttentionProblem problem{a.isGrad,
                           a.q.type == ElementType::BF16,
                           a.options.high == 0,
                           a.options.scale,
                           {}};
  const std::array<const Operand *, AttentionProblem::Count> operands{
      &a.q,       &a.k,     &a.v,     &a.out,  &a.lse,
      &a.outGrad, &a.qGrad, &a.kGrad, &a.vGrad};
  AttentionGraph::Pointers pointers{};
  for (int id = 0; id < problem.tensorCount(); ++id) {
    int64_t group = a.q.shape[headDim] / operands[id]->shape[headDim];
    Operand part =
        operands[id]
            ->slice(batchDim, examples.first, examples.count)
            .slice(headDim, heads.first / group, heads.count / group);
    problem.tensors[id] = describe(part);
    pointers[id] = part.data;
  }
  std::shared_ptr<AttentionGraph> plan = planFor(a.call.handles, problem);
  if (plan->workspaceBytes() > workspaceBytes)
    failWithWayOut("cuDNN wants ", plan->workspaceBytes(),
                   " bytes of workspace for this attention, but the compiler "
                   "gave it ",
                   workspaceBytes);
  a.call.steps.emplace_back([plan, pointers, workspace] {
    InLibrary inLibrary;
    try {
      plan->execute(pointers, workspace);
    } catch (const std::exception &error) {
      failWithWayOut("cuDNN failed in attention: ", error.what());
    }
  });
}

} // namespace

void addCudnnAttention(const AttentionCall &a) {
  const AttentionOptions &options = a.options;
  if (options.bias || options.randomKey || options.segments ||
      options.low > 1 - a.rule.allRows ||
      (options.high != 0 && options.high < a.rule.allKeys - 1))
    fail("cuDNN's attention takes no dropout, and no mask but a causal one");
  int64_t batch = a.q.shape[batchDim], heads = a.q.shape[headDim];
  int64_t atOnce = a.call.attributes.at("heads_at_once");
  int64_t workspaceBytes = a.call.spareBytes();
  std::byte *workspace = a.call.temporary(workspaceBytes);
  int64_t examples = std::max<int64_t>(atOnce / heads, 1);
  for (int64_t example = 0; example < batch; example += examples)
    for (int64_t head = 0; head < heads; head += atOnce)
      addPart(a, {example, std::min(examples, batch - example)},
              {head, std::min(atOnce, heads - head)}, workspace,
              workspaceBytes);
}

} // namespace epl::runtime::cuda
