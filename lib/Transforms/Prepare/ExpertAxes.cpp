// Adds the axes of expert.device_count to the mesh.

#include "../Partition/AxisPlan.h"
#include "Scopes.h"
#include "epl/Transforms/Utils.h"

using namespace mlir;

namespace epl {

static SmallVector<int64_t> divisorsOf(int64_t number) {
  SmallVector<int64_t> divisors;
  for (int64_t each = 1; each <= number; ++each)
    if (number % each == 0)
      divisors.push_back(each);
  return divisors;
}

LogicalResult addExpertAxes(ModelOp model, const Config &config) {
  int64_t devices = config.getInteger("expert.device_count"),
          replicas = model.getAxisSize(dataAxis), common = replicas;
  if (devices == 1)
    return success();
  SmallVector<Operation *> products;
  model.walk([&](Operation *op) {
    if (isGrouped(op)) {
      products.push_back(op);
      common = std::gcd(common, countGroups(op));
    }
  });
  auto advise = [&](InFlightDiagnostic error) -> LogicalResult {
    return error << "; use any of expert.device_count=" << divisorsOf(common);
  };
  if (products.empty()) {
    emitWarning(model.getLoc())
        << "expert.device_count=" << devices
        << " changes nothing without the grouped matmuls of a mixture of "
           "experts";
    return success();
  }
  for (Operation *op : products)
    if (countGroups(op) % devices != 0)
      return advise(emitError(op->getLoc())
                    << "expert.device_count=" << devices << " cannot divide "
                    << countGroups(op) << " experts");
  if (replicas % devices != 0) {
    int64_t replica = 0;
    for (int64_t stage = 0; stage < model.getStageCount(); ++stage)
      replica += model.getAxisSize(splitAxis, stage);
    return advise(emitError(model.getLoc())
                  << "expert.device_count=" << devices
                  << " groups the data-parallel replicas, of which there are "
                  << replicas << ", so devices must be a multiple of "
                  << devices * replica);
  }
  if (!sharesOf(config).empty())
    return emitError(model.getLoc())
           << "under expert.device_count=" << devices
           << " the replicas meet for each micro-batch, so they cannot take "
              "unequal numbers of them; leave out pipeline.replica_shares";

  Builder b(model);
  auto axes = llvm::to_vector(model.getMeshAttr().getAxes());
  auto sizes = llvm::to_vector(model.getMeshAttr().getSizes());
  axes.append({b.getStringAttr(expertAxis), b.getStringAttr(expertDataAxis)});
  sizes.append({devices, replicas / devices});
  model.setMeshAttr(MeshAttr::get(model.getContext(), axes, sizes));
  return success();
}

} // namespace epl
