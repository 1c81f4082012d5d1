// The general product of two tensors.

#include "Checks.h"
#include "epl/Dialect/NN/MathBuilder.h"

#include "llvm/ADT/StringExtras.h"

#include <map>

using namespace mlir;

namespace epl::nn {

Equation ContractOp::getLetters() {
  auto [operands, result] = getEquation().split("->");
  auto [lhs, rhs] = operands.split(',');
  return {lhs, rhs, result};
}

/// Every dimension that each letter names.
static std::map<char, SmallVector<IndexFactors::Site, 3>>
sitesByLetter(Equation letters) {
  std::map<char, SmallVector<IndexFactors::Site, 3>> sites;
  for (auto [dim, letter] : llvm::enumerate(letters.lhs))
    sites[letter].push_back(operandDim(0, dim));
  for (auto [dim, letter] : llvm::enumerate(letters.rhs))
    sites[letter].push_back(operandDim(1, dim));
  for (auto [dim, letter] : llvm::enumerate(letters.result))
    sites[letter].push_back(resultDim(dim));
  return sites;
}

LogicalResult ContractOp::verify() {
  Equation letters = getLetters();
  if (!getEquation().contains("->") || !getEquation().contains(',') ||
      !llvm::all_of((letters.lhs + letters.rhs + letters.result).str(),
                    llvm::isAlpha))
    return emitOpError() << "needs an equation such as \"ik,kj->ij\", not \""
                         << getEquation() << "\"";

  std::map<char, int64_t> sizes;
  for (auto [word, tensor] :
       {std::pair<StringRef, Value>{letters.lhs, getLhs()},
        {letters.rhs, getRhs()},
        {letters.result, getResult()}}) {
    if (std::ssize(word) != rankOf(tensor))
      return emitOpError() << "has the letters \"" << word
                           << "\" for a tensor of rank " << rankOf(tensor);
    for (auto [letter, size] : llvm::zip(word, shapeOf(tensor))) {
      if (word.count(letter) > 1)
        return emitOpError()
               << "repeats '" << Twine(letter) << "' in \"" << word << "\"";
      int64_t known = sizes.emplace(letter, size).first->second;
      if (known != size)
        return emitOpError() << "gives '" << Twine(letter) << "' the sizes "
                             << known << " and " << size;
    }
  }
  for (auto &[letter, sites] : sitesByLetter(letters))
    if (sites.size() < 2)
      return emitOpError() << "has '" << Twine(letter)
                           << "' in one tensor only; use nn.reduce or "
                              "nn.broadcast for it";
  int64_t flops = 2;
  for (int64_t size : llvm::make_second_range(sizes))
    if (llvm::MulOverflow(flops, size, flops))
      return emitOpError("takes 2^63 FLOPs or more");
  return success();
}

IndexFactors ContractOp::getIndexFactors() {
  IndexFactors rule(*this);
  for (auto &[letter, sites] : sitesByLetter(getLetters()))
    rule.add(sites.back().isResult ? FactorKind::Parallel : FactorKind::Sum,
             sites);
  return rule;
}

int64_t contractionFlops(StringRef equation, Value lhs, Value rhs) {
  auto [lhsLetters, rest] = equation.split(',');
  int64_t flops = 2 * countOf(lhs);
  for (auto [letter, size] : llvm::zip(rest, shapeOf(rhs)))
    flops *= lhsLetters.contains(letter) ? 1 : size;
  return flops;
}

int64_t ContractOp::getFlops() {
  return contractionFlops(getEquation(), getLhs(), getRhs());
}

Value ContractOp::buildGradient(MathBuilder &b, unsigned operand, Value grad) {
  auto [lhs, rhs, result] = getLetters();
  return operand == 0 ? b.contract({result, rhs, lhs}, grad, getRhs())
                      : b.contract({lhs, result, rhs}, getLhs(), grad);
}

// With transposes folded in before differentiation, a weight's gradient comes
// out in the weight's own order.
LogicalResult ContractOp::canonicalize(ContractOp op,
                                       PatternRewriter &rewriter) {
  Equation letters = op.getLetters();
  std::string words[] = {letters.lhs.str(), letters.rhs.str()};
  Value operands[] = {op.getLhs(), op.getRhs()};
  for (unsigned side : {0, 1}) {
    auto transpose = operands[side].getDefiningOp<TransposeOp>();
    if (!transpose)
      continue;
    std::string transposed = words[side];
    for (auto [to, from] : llvm::enumerate(transpose.getPermutation()))
      words[side][from] = transposed[to];
    operands[side] = transpose.getInput();
    // In place, so that its precision stays.
    rewriter.modifyOpInPlace(op, [&] {
      op.setEquation(words[0] + "," + words[1] + "->" + letters.result.str());
      op->setOperands(operands);
    });
    return success();
  }
  return failure();
}

} // namespace epl::nn
