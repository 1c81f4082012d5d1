// Registration of the epl dialect, and the layouts that it attaches to
// operations.

#include "epl/Dialect/EPL/Ops.h"

#include "InitSyntax.h"
#include "epl/Dialect/EPL/Reporting.h"
#include "epl/Dialect/EPL/Time.h"
#include "mlir/IR/DialectImplementation.h"

using namespace mlir;

#include "epl/Dialect/EPL/Dialect.cpp.inc"
#include "epl/Dialect/EPL/Enums.cpp.inc"

// The version is checked before the body is parsed, since a newer body would
// fail with an error that hides the cause.
static ParseResult parseVersion(OpAsmParser &parser, IntegerAttr &version) {
  SMLoc where = parser.getCurrentLocation();
  int64_t number = 0;
  if (parser.parseInteger(number))
    return failure();
  if (number > epl::ModelOp::currentVersion)
    return parser.emitError(where)
           << "this model has format version " << number
           << ", and this EPL reads up to " << epl::ModelOp::currentVersion
           << "; use a newer EPL";
  version = parser.getBuilder().getI64IntegerAttr(number);
  return success();
}

static void printVersion(OpAsmPrinter &printer, Operation *,
                         IntegerAttr version) {
  printer << version.getInt();
}

// An oilist by itself would print an attribute without its `#epl.` prefix, but
// not parse it so.
template <typename Attr>
static ParseResult parseBare(OpAsmParser &parser, Attr &attr) {
  return parser.parseCustomAttributeWithFallback(attr);
}

template <typename Attr>
static void printBare(OpAsmPrinter &printer, Operation *, Attr attr) {
  printer.printStrippedAttrOrType(attr);
}

static void printBare(OpAsmPrinter &printer, Operation *, epl::InitAttr init) {
  epl::printInitCall(printer, init);
}

static ParseResult parseSameTypes(OpAsmParser &parser,
                                  SmallVectorImpl<Type> &operands,
                                  SmallVectorImpl<Type> &results) {
  if (parser.parseTypeList(operands))
    return failure();
  results.assign(operands);
  return success();
}

static void printSameTypes(OpAsmPrinter &printer, Operation *,
                           TypeRange operands, TypeRange) {
  llvm::interleaveComma(operands, printer);
}

static ParseResult parseTypeChange(OpAsmParser &parser, Type &from, Type &to) {
  if (parser.parseType(from))
    return failure();
  to = from;
  return succeeded(parser.parseOptionalArrow()) ? parser.parseType(to)
                                                : ParseResult(success());
}

static void printTypeChange(OpAsmPrinter &printer, Operation *, Type from,
                            Type to) {
  printer << from;
  if (to != from)
    printer << " -> " << to;
}

#define GET_OP_CLASSES
#include "epl/Dialect/EPL/Ops.cpp.inc"

namespace epl {

void EPLDialect::initialize() {
  registerAttributes();
  addOperations<
#define GET_OP_LIST
#include "epl/Dialect/EPL/Ops.cpp.inc"
      >();
}

static LogicalResult verifyLayout(Operation *op, LayoutAttr layout, Type type) {
  auto model = op->getParentOfType<ModelOp>();
  auto tensor = dyn_cast<RankedTensorType>(type);
  if (!model || !model.getMesh() || !tensor)
    return op->emitOpError(
        "has a layout, but no tensor in a model with a mesh");
  for (auto [axis, placement] :
       llvm::zip(layout.getAxes(), layout.getPlacements())) {
    if (!llvm::is_contained(model.getMeshAttr().getAxes(), axis))
      return op->emitOpError() << "has a layout along " << axis
                               << ", which is no axis of the mesh";
    if (!placement.isSplit())
      continue;
    int64_t size =
        placement.dim < tensor.getRank() ? tensor.getDimSize(placement.dim) : 0;
    // Only the devices of a stage take uneven parts, and only of a single
    // group.
    bool mayBeUneven = axis == splitAxis && placement.groups == 1;
    if (size == 0 || size % placement.groups != 0 ||
        (!mayBeUneven && size / placement.groups % axisSizeAt(op, axis) != 0))
      return op->emitOpError()
             << "cannot divide " << tensor << " as " << layout;
  }
  return success();
}

LogicalResult EPLDialect::verifyOperationAttribute(Operation *op,
                                                   NamedAttribute attribute) {
  StringRef name = attribute.getName();
  if (name == nn::placeAttrName && isa<PlaceAttr>(attribute.getValue()))
    return success();
  if ((name == recomputedAttrName || name == byExpertAttrName) &&
      isa<UnitAttr>(attribute.getValue()))
    return success();
  if (std::optional<LogicalResult> result = verifyReporting(op, attribute))
    return *result;
  if (name != layoutsAttrName && name != needsAttrName)
    return op->emitOpError() << "has the unknown attribute '" << name << "'";
  TypeRange types = name == layoutsAttrName ? TypeRange(op->getResultTypes())
                                            : TypeRange(op->getOperandTypes());
  auto layouts = dyn_cast<ArrayAttr>(attribute.getValue());
  if (!layouts || layouts.size() != types.size() ||
      !llvm::all_of(layouts, llvm::IsaPred<LayoutAttr>))
    return op->emitOpError()
           << "needs " << types.size() << " layouts in '" << name << "'";
  for (auto [layout, type] : llvm::zip(layouts.getAsRange<LayoutAttr>(), types))
    if (failed(verifyLayout(op, layout, type)))
      return failure();
  return success();
}

static LayoutAttr layoutIn(Operation *op, StringRef name, unsigned index) {
  if (auto layouts = op->getAttrOfType<ArrayAttr>(name))
    return cast<LayoutAttr>(layouts[index]);
  return LayoutAttr::replicated(op->getContext());
}

LayoutAttr layoutOf(Value value) {
  auto result = cast<OpResult>(value);
  return layoutIn(result.getOwner(), layoutsAttrName, result.getResultNumber());
}

LayoutAttr neededLayout(OpOperand &operand) {
  return layoutIn(operand.getOwner(), needsAttrName,
                  operand.getOperandNumber());
}

void setLayouts(Operation *op, StringRef name, ArrayRef<LayoutAttr> layouts) {
  if (llvm::all_of(layouts,
                   [](LayoutAttr layout) { return layout.getAxes().empty(); }))
    op->removeDiscardableAttr(name);
  else
    op->setDiscardableAttr(
        name,
        ArrayAttr::get(op->getContext(), SmallVector<Attribute>(layouts)));
}

PlaceAttr placeOf(Operation *op) {
  if (auto place = op->getAttrOfType<PlaceAttr>(nn::placeAttrName))
    return place;
  return PlaceAttr::get(op->getContext(), 0, false, false);
}

void setPlace(Operation *op, unsigned chunk, bool backward, bool split) {
  op->setDiscardableAttr(
      nn::placeAttrName,
      PlaceAttr::get(op->getContext(), chunk, backward, split));
}

int64_t stageOf(Operation *op) {
  auto function = op->getParentOfType<FunctionOp>();
  if (!function)
    return 0;
  if (!op->hasAttr(nn::placeAttrName))
    return function.getStageAttr() ? function.getStageAttr().getInt() : 0;
  return placeOf(op).getChunk() % function.getParentOp().getStageCount();
}

int64_t axisSizeAt(Operation *op, StringRef axis) {
  return op->getParentOfType<ModelOp>().getAxisSize(axis, stageOf(op));
}

ModelOp findModel(ModuleOp module) {
  auto models = module.getOps<ModelOp>();
  if (llvm::hasSingleElement(models))
    return *models.begin();
  emitError(module.getLoc())
      << "expected one epl.model, but found " << llvm::range_size(models);
  return {};
}

} // namespace epl
