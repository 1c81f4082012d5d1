// Matmuls, convolutions and pooling, as library calls.
// docs/program-format.md says which layouts each one takes.

#include "Lowering.h"
#include "epl/Dialect/Exec/Ops.h"

using namespace mlir;

namespace epl::codegen {

// The option `workspace_bytes` overrules the target's own figure.
void Lowering::call(Operation *op, StringRef routine, NamedAttrList options,
                    ArrayRef<View> inputs, ArrayRef<View> outputs) {
  Location loc = op->getLoc();
  OperationState state(loc, ("exec." + routine).str());
  int64_t bytes = 0;
  for (const View &view : llvm::concat<const View>(inputs, outputs)) {
    state.addOperands(use(view, loc));
    bytes += exec::bytesOf(state.operands.back().getType());
  }
  auto given = cast_if_present<IntegerAttr>(options.erase("workspace_bytes"));
  bytes = given ? given.getInt() : target.workspaceBytes(routine, bytes);
  if (bytes > 0)
    state.addOperands(
        use(wholeOf(table.newBuffer(builder.getI8Type(), bytes)), loc));
  if (auto math = dyn_cast<nn::MathOpInterface>(op))
    options.set("flops", builder.getI64IntegerAttr(math.getFlops()));
  options.set("operandSegmentSizes",
              builder.getDenseI32ArrayAttr(
                  {static_cast<int32_t>(inputs.size()),
                   static_cast<int32_t>(outputs.size()), bytes > 0 ? 1 : 0}));
  state.addAttributes(options);
  builder.create(state);
}

//===----------------------------------------------------------------------===//
// Matmuls
//===----------------------------------------------------------------------===//

bool isMatrix(const View &view) {
  size_t column = view.shape.size() - 1, row = column - 1;
  auto runsAlong = [&](size_t inner, size_t outer) {
    return (view.shape[inner] == 1 || view.strides[inner] == 1) &&
           (view.shape[outer] == 1 || view.strides[outer] >= view.shape[inner]);
  };
  return runsAlong(column, row) || runsAlong(row, column);
}

namespace {

/// A contraction's three tensors, each as a batch of matrices.
struct Matrices {
  explicit Matrices(StringRef equation) {
    auto [operands, resultWord] = equation.split("->");
    auto [lhsWord, rhsWord] = operands.split(',');
    std::string batch, rows, columns, summed;
    for (char letter : resultWord)
      (!rhsWord.contains(letter)   ? rows
       : !lhsWord.contains(letter) ? columns
                                   : batch) += letter;
    for (char letter : lhsWord)
      if (!resultWord.contains(letter))
        summed += letter;

    auto groupsOf = [&](StringRef word, StringRef first, StringRef second) {
      auto dimOf = [&](char letter) -> int64_t { return word.find(letter); };
      Grouping groups;
      for (char letter : batch)
        groups.push_back({dimOf(letter)});
      groups.push_back(llvm::map_to_vector(first, dimOf));
      groups.push_back(llvm::map_to_vector(second, dimOf));
      return groups;
    };
    lhs = groupsOf(lhsWord, rows, summed);
    rhs = groupsOf(rhsWord, summed, columns);
    result = groupsOf(resultWord, rows, columns);
  }

  Grouping lhs, rhs, result;
};

} // namespace

static nn::Shape flattened(const Grouping &groups) {
  nn::Shape order;
  for (const nn::Shape &group : groups)
    order.append(group);
  return order;
}

void Lowering::lower(nn::ContractOp op) {
  Matrices matrices(op.getEquation());
  auto matrixOf = [&](Value value, const Grouping &groups) {
    return viewOf(value, groups, flattened(groups), isMatrix);
  };
  View lhs = matrixOf(op.getLhs(), matrices.lhs);
  View rhs = matrixOf(op.getRhs(), matrices.rhs);
  multiply(op, matrices.result, {}, {lhs, rhs});
}

void Lowering::multiply(Operation *op, const Grouping &groups,
                        NamedAttrList options, ArrayRef<View> inputs) {
  Value product = op->getResult(0);
  if (Buffer *sum = sums.lookup(product)) {
    View whole = wholeOf(sum);
    if (std::optional<View> view = findView(product, groups, &whole);
        view && isMatrix(*view)) {
      claimSum(product);
      options.set("adds", builder.getBoolAttr(true));
      return call(op, "matmul", options, inputs, *view);
    }
  }
  if (const View *earlier = findEarlierTerms(product)) {
    if (std::optional<View> view = findView(product, groups, earlier);
        view && isMatrix(*view)) {
      Value sum = product.user_begin()->getResult(0);
      setStored(sum, View(*earlier));
      summedInPlace.insert(sum);
      options.set("adds", builder.getBoolAttr(true));
      return call(op, "matmul", options, inputs, *view);
    }
  }
  View result =
      newView(product, op->hasAttr(pointwiseAttrName) ? orderOf(product)
                                                      : rowMajor(product));
  if (std::optional<View> plain = findView(product, groups, &result);
      !plain || !isMatrix(*plain))
    result = View::dense(result.buffer, result.shape, flattened(groups));
  setStored(product, result);
  call(op, "matmul", options, inputs,
       viewOf(product, groups, flattened(groups), isMatrix));
}

// An epilogue needs every row and column to start on a 16-byte boundary.
void Lowering::lower(fused::MatmulOp op) {
  Matrices matrices(op.getEquation());
  auto isAligned = [](const View &view) { return view.offset % 8 == 0; };
  auto factorOf = [&](Value value, const Grouping &groups) {
    return viewOf(value, groups, flattened(groups), [&](const View &view) {
      return isMatrix(view) && isAligned(view) &&
             *llvm::max_element(view.strides) % 8 == 0;
    });
  };
  auto denseOf = [&](Value value, const Grouping &groups) {
    return viewOf(value, groups, rowMajor(value), [&](const View &view) {
      return view.isRowMajor() && isAligned(view);
    });
  };
  SmallVector<View> inputs{factorOf(op.getLhs(), matrices.lhs),
                           factorOf(op.getRhs(), matrices.rhs)},
      outputs;
  if (Value bias = op.getBias())
    inputs.push_back(denseOf(bias, ungrouped(bias)));
  if (Value preactivation = op.getPreactivation())
    inputs.push_back(denseOf(preactivation, matrices.result));
  for (Value result : op.getResults()) {
    allocate(result, rowMajor(result));
    outputs.push_back(denseOf(result, matrices.result));
  }
  NamedAttrList options;
  options.set("flops", builder.getI64IntegerAttr(nn::contractionFlops(
                           op.getEquation(), op.getLhs(), op.getRhs())));
  if (op.getBias())
    options.set("has_bias", builder.getBoolAttr(true));
  if (op.getEpilogue() != fused::Epilogue::None)
    options.set("epilogue",
                builder.getStringAttr(stringifyEpilogue(op.getEpilogue())));
  call(op, "matmul", options, inputs, outputs);
}

// cuBLASLt takes 8-bit factors only where they run along the summed dimension.
void Lowering::lower(fused::Fp8MatmulOp op) {
  Matrices matrices(op.getEquation());
  SmallVector<Attribute> formats;
  auto factorOf = [&](Value value, const Grouping &groups, size_t summed) {
    Type format = value.getDefiningOp<fused::EncodeOp>().getFormat();
    formats.push_back(
        builder.getStringAttr(isa<Float8E5M2Type>(format) ? "e5m2" : "e4m3"));
    return viewOf(value, groups,
                  flattened({groups[1 - summed], groups[summed]}),
                  [&](const View &view) {
                    return isMatrix(view) && view.strides[summed] == 1 &&
                           view.strides[1 - summed] % 16 == 0 &&
                           view.offset % 16 == 0;
                  });
  };
  SmallVector<View> inputs{factorOf(op.getLhs(), matrices.lhs, 1),
                           factorOf(op.getRhs(), matrices.rhs, 0),
                           denseView(op.getLhsScale(), {}),
                           denseView(op.getRhsScale(), {})};
  NamedAttrList options;
  options.set("fp8_formats", builder.getArrayAttr(formats));
  multiply(op, matrices.result, options, inputs);
}

//===----------------------------------------------------------------------===//
// Convolution and pooling
//===----------------------------------------------------------------------===//

void Lowering::lowerWindowed(Operation *op) {
  bool secondIsFilter = isa<nn::ConvOp, nn::ConvInputGradOp>(op);
  SmallVector<View> inputs;
  for (auto [index, input] : llvm::enumerate(op->getOperands()))
    inputs.push_back(denseView(input, index == 1 && secondIsFilter
                                          ? rowMajor(input)
                                          : channelsLastOrder(input)));
  Value result = op->getResult(0);
  View output = allocate(result, isa<nn::ConvFilterGradOp>(op)
                                     ? rowMajor(result)
                                     : channelsLastOrder(result));

  Builder b(op);
  NamedAttrList options;
  for (StringRef name :
       {"window", "strides", "dilations", "low", "high", "groups"})
    if (Attribute value = op->getAttr(name))
      options.set(name, value);
  if (auto kind = op->getAttrOfType<nn::PoolKindAttr>("kind"))
    options.set("kind", b.getStringAttr(stringifyPoolKind(kind.getValue())));
  else if (!options.get("groups"))
    options.set("groups", b.getI64IntegerAttr(1));
  call(op, op->getName().stripDialect(), options, inputs, output);
}

} // namespace epl::codegen
