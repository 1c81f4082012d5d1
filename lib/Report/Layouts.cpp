#include "Layouts.h"

#include "epl/Dialect/Exec/Ops.h"
#include "epl/Transforms/Dataflow.h"
#include "epl/Transforms/Utils.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;

namespace epl {

static std::string lineOf(Location loc) {
  auto line = loc->findInstanceOf<FileLineColLoc>();
  return line
             ? (line.getFilename().strref() + ":" + Twine(line.getLine())).str()
             : "";
}

static std::string typeOf(RankedTensorType type) {
  ArrayRef<int64_t> shape = type.getShape();
  return llvm::formatv("{0} [{1}]", type.getElementType(),
                       llvm::make_range(shape.begin(), shape.end()));
}

static void addClause(TensorLayout &tensor, const Twine &layout,
                      const Twine &reason) {
  tensor.layout += (tensor.layout.empty() ? "" : "; ") + layout.str();
  tensor.reason += (tensor.reason.empty() ? "" : "; ") + reason.str();
}

/// The first use of a weight that does more than move or convert it.
static Operation *findUse(ReadOp read) {
  llvm::SetVector<Operation *> reached;
  reached.insert(read);
  Operation *first = nullptr;
  for (size_t next = 0; next < reached.size(); ++next) {
    for (Operation *user : reached[next]->getUsers()) {
      if (isMovement(user) || isa<nn::CastOp>(user))
        reached.insert(user);
      else if (!isa<SendOp>(user) && (!first || user->isBeforeInBlock(first)))
        first = user;
    }
  }
  return first ? first : read.getOperation();
}

static TensorLayout describeWeight(ParameterOp weight, Operation *use) {
  ModelOp model = weight.getParentOp();
  TensorLayout tensor{weight.getSymName().str(),
                      typeOf(weight.getType().clone(weight.getReplicaShape())),
                      "",
                      "",
                      lineOf(use->getLoc()),
                      exec::bytesOf(weight.getType()),
                      static_cast<int64_t>(weight.getStage())};
  bool splits = model.getSplits() && model.getSplitsAttr()[weight.getStage()];
  if (std::optional<ArrayRef<int64_t>> shard = weight.getShard())
    addClause(tensor,
              llvm::formatv("dimension {0} ({1}) over split", (*shard)[0],
                            (*shard)[2]),
              "that division of " + use->getName().getStringRef() +
                  " covers the most work for the bytes it sends");
  else if (splits)
    addClause(tensor, "whole over split",
              "no division saves more than it sends");
  if (weight->hasAttr(byExpertAttrName))
    addClause(tensor, "dimension 0 over expert", "expert.device_count");
  std::string replicas = replicaAxisOf(weight).str();
  if (weight.getUnshardedShape())
    addClause(tensor, "flat runs over " + replicas, "zero.level=v2");
  else if (model.getAxisSize(replicas) > 1)
    addClause(tensor, "whole over " + replicas,
              "replicas divide the batch, not the weights");
  if (weight.getHost())
    addClause(tensor, "in host memory", "offload.level=v0");
  return tensor;
}

static TensorLayout describeResult(Operation *op, int64_t stage) {
  Value result = op->getResult(0);
  TensorLayout tensor{op->getName().getStringRef().str(),
                      typeOf(nn::typeOf(result)),
                      "",
                      "",
                      lineOf(op->getLoc()),
                      nn::bytesOf(result),
                      stage};
  if (auto axis = op->getAttrOfType<StringAttr>("axis")) {
    bool isWhole = isa<AllReduceOp, AllGatherOp>(op);
    addClause(tensor,
              (isWhole ? "whole over " : "divided over ") + axis.strref(),
              isa<AllReduceOp, ReduceScatterOp>(op)
                  ? "each device held one term of it"
                  : "its user needs it otherwise than it lay");
    return tensor;
  }
  op->getLoc()->walk([&](Location loc) {
    auto note = dyn_cast<NameLoc>(loc);
    if (StringRef text = note ? note.getName().strref() : "";
        text.consume_front(layoutNotePrefix))
      addClause(tensor, text.split(": ").first, text.split(": ").second);
    return WalkResult::advance();
  });
  return tensor;
}

std::vector<TensorLayout> listLargeTensors(ModelOp model) {
  SymbolTable symbols(model);
  std::vector<TensorLayout> weights, results;
  std::set<std::tuple<std::string, std::string, std::string, int64_t>> seen;
  auto add = [&](std::vector<TensorLayout> &list, TensorLayout tensor) {
    if (tensor.layout.empty())
      addClause(tensor, "whole", "nothing divides it");
    if (seen.emplace(tensor.name, tensor.type, tensor.line, tensor.stage)
            .second)
      list.push_back(std::move(tensor));
  };
  for (FunctionOp function : model.getOps<FunctionOp>()) {
    if (function.getPurpose() != Purpose::Train)
      continue;
    DenseSet<Attribute> listed;
    for (Operation &op : function.getOps()) {
      if (auto read = dyn_cast<ReadOp>(op)) {
        auto weight =
            symbols.lookup<ParameterOp>(read.getParameterAttr().getAttr());
        if (weight.getRole() == Role::Weight &&
            listed.insert(read.getParameterAttr()).second)
          add(weights, describeWeight(weight, findUse(read)));
      }
      if (isHeavy(&op) ||
          isa<AllReduceOp, AllGatherOp, ReduceScatterOp, AllToAllOp>(op))
        add(results,
            describeResult(&op, static_cast<int64_t>(function.getStage())));
    }
  }
  constexpr size_t maxOfEach = 40;
  for (std::vector<TensorLayout> *list : {&weights, &results}) {
    std::ranges::stable_sort(*list, std::greater(), &TensorLayout::bytes);
    list->resize(std::min(list->size(), maxOfEach));
  }
  llvm::append_range(weights, results);
  std::ranges::stable_sort(weights, std::greater(), &TensorLayout::bytes);
  return weights;
}

} // namespace epl
