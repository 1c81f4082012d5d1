// Syntax and invariants of initialisers, meshes and layouts.

#include "epl/Dialect/EPL/Ops.h"

#include "InitSyntax.h"
#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

#define GET_ATTRDEF_CLASSES
#include "epl/Dialect/EPL/Attributes.cpp.inc"

namespace epl {

void EPLDialect::registerAttributes() {
  addAttributes<
#define GET_ATTRDEF_LIST
#include "epl/Dialect/EPL/Attributes.cpp.inc"
      >();
}

using EmitError = function_ref<InFlightDiagnostic()>;

static LogicalResult checkDistinct(EmitError emitError,
                                   ArrayRef<StringAttr> axes) {
  for (StringAttr axis : axes)
    if (llvm::count(axes, axis) > 1)
      return emitError() << "the axis " << axis << " is named twice";
  return success();
}

/// Parses `<axis ..., axis ...>`, calling `parseRest` after each name.
static ParseResult parseAxes(AsmParser &parser,
                             SmallVectorImpl<StringAttr> &axes,
                             function_ref<ParseResult()> parseRest) {
  return parser.parseCommaSeparatedList(
      AsmParser::Delimiter::LessGreater, [&]() -> ParseResult {
        StringRef name;
        if (parser.parseKeyword(&name))
          return failure();
        axes.push_back(parser.getBuilder().getStringAttr(name));
        return parseRest();
      });
}

//===----------------------------------------------------------------------===//
// InitAttr
//===----------------------------------------------------------------------===//

Attribute InitAttr::parse(AsmParser &parser, Type) {
  bool bracketed = succeeded(parser.parseOptionalLess());
  SMLoc where = parser.getCurrentLocation();
  StringRef word;
  if (parser.parseKeyword(&word))
    return {};
  std::optional<InitKind> kind = symbolizeInitKind(word);
  if (!kind) {
    parser.emitError(where) << "unknown initialiser '" << word
                            << "'; use constant, uniform or normal";
    return {};
  }
  double a = 0, b = 0;
  if (parser.parseLParen() || parser.parseFloat(a) ||
      (kind != InitKind::Constant &&
       (parser.parseComma() || parser.parseFloat(b))) ||
      parser.parseRParen() || (bracketed && parser.parseGreater()))
    return {};
  Builder &builder = parser.getBuilder();
  return parser.getChecked<InitAttr>(where, parser.getContext(), *kind,
                                     builder.getF64FloatAttr(a),
                                     builder.getF64FloatAttr(b));
}

void printInitCall(AsmPrinter &printer, InitAttr init) {
  printer << stringifyInitKind(init.getKind()) << '(';
  printer.printFloat(init.getA().getValue());
  if (init.getKind() != InitKind::Constant) {
    printer << ", ";
    printer.printFloat(init.getB().getValue());
  }
  printer << ')';
}

void InitAttr::print(AsmPrinter &printer) const {
  printer << '<';
  printInitCall(printer, *this);
  printer << '>';
}

LogicalResult InitAttr::verify(EmitError emitError, InitKind kind, FloatAttr a,
                               FloatAttr b) {
  if (!a.getValue().isFinite() || !b.getValue().isFinite())
    return emitError() << "an initialiser's numbers must be finite";
  if (kind == InitKind::Uniform && a.getValueAsDouble() > b.getValueAsDouble())
    return emitError() << "uniform(a, b) needs a <= b";
  if (kind == InitKind::Normal && b.getValueAsDouble() < 0)
    return emitError() << "normal(mean, deviation) needs a deviation >= 0";
  return success();
}

//===----------------------------------------------------------------------===//
// MeshAttr
//===----------------------------------------------------------------------===//

Attribute MeshAttr::parse(AsmParser &parser, Type) {
  SMLoc where = parser.getCurrentLocation();
  SmallVector<StringAttr> axes;
  SmallVector<int64_t> sizes;
  if (parseAxes(parser, axes, [&] {
        return failure(parser.parseEqual() ||
                       parser.parseInteger(sizes.emplace_back()));
      }))
    return {};
  return parser.getChecked<MeshAttr>(where, parser.getContext(), ArrayRef(axes),
                                     ArrayRef(sizes));
}

void MeshAttr::print(AsmPrinter &printer) const {
  printer << '<';
  llvm::interleaveComma(
      llvm::zip(getAxes(), getSizes()), printer, [&](auto axis) {
        printer << std::get<0>(axis).getValue() << " = " << std::get<1>(axis);
      });
  printer << '>';
}

LogicalResult MeshAttr::verify(EmitError emitError, ArrayRef<StringAttr> axes,
                               ArrayRef<int64_t> sizes) {
  if (llvm::any_of(sizes, [](int64_t size) { return size < 1; }))
    return emitError() << "a mesh axis needs at least one device";
  return checkDistinct(emitError, axes);
}

int64_t MeshAttr::getSize(StringRef axis) const {
  for (auto [name, size] : llvm::zip(getAxes(), getSizes()))
    if (name == axis)
      return size;
  return 1;
}

//===----------------------------------------------------------------------===//
// LayoutAttr
//===----------------------------------------------------------------------===//

static ParseResult parsePlacement(AsmParser &parser, Placement &placement) {
  SMLoc where = parser.getCurrentLocation();
  StringRef word;
  if (parser.parseKeyword(&word))
    return failure();
  if (std::optional<Combiner> combiner = symbolizeCombiner(word)) {
    placement = Placement::partial(*combiner);
    return success();
  }
  if (word != "split")
    return parser.emitError(where, "expected split, sum, max or min");
  placement = Placement::split(0);
  return failure(parser.parseLParen() || parser.parseInteger(placement.dim) ||
                 (succeeded(parser.parseOptionalComma()) &&
                  parser.parseInteger(placement.groups)) ||
                 parser.parseRParen());
}

Attribute LayoutAttr::parse(AsmParser &parser, Type) {
  SMLoc where = parser.getCurrentLocation();
  SmallVector<StringAttr> axes;
  SmallVector<Placement> placements;
  if (parseAxes(parser, axes, [&] {
        return failure(parser.parseColon() ||
                       parsePlacement(parser, placements.emplace_back()));
      }))
    return {};
  return parser.getChecked<LayoutAttr>(where, parser.getContext(),
                                       ArrayRef(axes), ArrayRef(placements));
}

void LayoutAttr::print(AsmPrinter &printer) const {
  printer << '<';
  llvm::interleaveComma(getAxes(), printer, [&](StringAttr axis) {
    Placement placement = along(axis);
    printer << axis.getValue() << ": ";
    if (placement.isPartial()) {
      printer << stringifyCombiner(placement.combiner);
      return;
    }
    printer << "split(" << placement.dim;
    if (placement.groups > 1)
      printer << ", " << placement.groups;
    printer << ')';
  });
  printer << '>';
}

LogicalResult LayoutAttr::verify(EmitError emitError, ArrayRef<StringAttr> axes,
                                 ArrayRef<Placement> placements) {
  for (Placement placement : placements)
    if (placement.dim < 0 || placement.groups < 1)
      return emitError() << "split(dim, groups) needs dim >= 0 and groups >= 1";
  return checkDistinct(emitError, axes);
}

Placement LayoutAttr::along(StringRef axis) const {
  for (auto [name, placement] : llvm::zip(getAxes(), getPlacements()))
    if (name == axis)
      return placement;
  return {};
}

// Axes stay sorted by name, so that equal layouts are one attribute.
LayoutAttr LayoutAttr::with(StringAttr axis, Placement placement) const {
  SmallVector<StringAttr> axes(getAxes());
  llvm::erase(axes, axis);
  if (!placement.isReplicated())
    axes.push_back(axis);
  llvm::sort(axes, [](StringAttr a, StringAttr b) { return a.compare(b) < 0; });
  auto placements = llvm::map_to_vector(axes, [&](StringAttr name) {
    return name == axis ? placement : along(name);
  });
  return get(getContext(), axes, placements);
}

} // namespace epl
