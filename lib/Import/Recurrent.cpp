// RNN, GRU and LSTM, unrolled over the sequence.

#include "Converter.h"

namespace epl::onnx {
namespace {

constexpr int64_t longestSequence = 4096;

/// One direction of a node. The state is the hidden tensor, then an LSTM's
/// cell.
class Cell {
public:
  Cell(const Call &call, int64_t direction)
      : call(call), direction(direction), kind(call.node.operation),
        recurrence(pick(call[2], 0, direction)), hidden(recurrence.size(-1)) {
    int64_t width = recurrence.size(0);
    Tensor both = call.optional(3)
                      ? pick(call[3], 0, direction)
                      : call.emitter.filled(0, Element::F32, 2 * width);
    inputBias = slice(both, 0, 0, width);
    stateBias = slice(both, 0, width, width);
  }

  /// The inputs' share of the gates, for all steps at once.
  Tensor project(Tensor inputs) const {
    return einsum(inputs, "bti", pick(call[1], 0, direction), "gi", "btg") +
           inputBias;
  }

  Results step(Tensor input, const Results &state) const {
    Tensor recurrent =
        einsum(state[0], "bh", recurrence, "gh", "bg") + stateBias;
    Tensor gates = input + recurrent;
    if (kind == "RNN")
      return activate(0, "Tanh", gates);
    if (kind == "LSTM")
      return stepLstm(gates, state[1]);
    Tensor update = activate(0, "Sigmoid", gate(gates, 0));
    Tensor reset = activate(0, "Sigmoid", gate(gates, 1));
    Tensor recalled =
        call.integer("linear_before_reset", 0) != 0
            ? reset * gate(recurrent, 2)
            : einsum(reset * state[0], "bh",
                     slice(recurrence, 0, 2 * hidden, hidden), "gh", "bg") +
                  gate(stateBias, 2);
    return (1 - update) * activate(1, "Tanh", gate(input, 2) + recalled) +
           update * state[0];
  }

private:
  Tensor gate(Tensor all, int64_t index) const {
    return slice(all, -1, index * hidden, hidden);
  }

  Tensor activate(size_t index, std::string name, Tensor x) const {
    index += direction * (kind == "LSTM" ? 3 : kind == "GRU" ? 2 : 1);
    if (const Attribute *given = call.attribute("activations");
        given && index < given->texts.size())
      name = given->texts[index];
    if (name == "Sigmoid")
      return unary<nn::SigmoidOp>(x);
    if (name != "Tanh" && name != "Relu")
      fail("its activation must be Sigmoid, Tanh or Relu, not ", name);
    return name == "Tanh" ? unary<nn::TanhOp>(x) : unary<nn::ReluOp>(x);
  }

  /// The gates are input, output, forget and cell, in this order.
  Results stepLstm(Tensor gates, Tensor cell) const {
    auto opening = [&](int64_t index) {
      Tensor sum = gate(gates, index);
      if (call.optional(7))
        sum = sum + gate(pick(call[7], 0, direction), index) * cell;
      return activate(0, "Sigmoid", sum);
    };
    Tensor fresh = opening(0) * activate(1, "Tanh", gate(gates, 3));
    cell = opening(2) * cell + fresh;
    return {opening(1) * activate(2, "Tanh", cell), cell};
  }

  const Call &call;
  int64_t direction;
  std::string kind;
  Tensor recurrence;
  int64_t hidden;
  Tensor inputBias, stateBias;
};

Tensor stack(std::vector<Tensor> parts, int64_t axis) {
  for (Tensor &part : parts) {
    Shape shape = part.shape();
    shape.insert(shape.begin() + axis, 1);
    part = reshape(part, shape);
  }
  return concat(parts, axis);
}

/// One direction's outputs [batch, time, hidden], then its last state.
Results runDirection(const Call &call, int64_t direction, bool isReversed) {
  bool isBatchFirst = call.integer("layout", 0) != 0;
  Cell cell(call, direction);
  Tensor inputs = cell.project(moveAxis(call[0], isBatchFirst ? 0 : 1, 0));
  int64_t length = inputs.size(1);
  if (length < 1 || length > longestSequence)
    fail("its sequence must have from 1 to ", longestSequence, " steps");
  Results state;
  for (size_t input = 5; input < (call.node.operation == "LSTM" ? 7 : 6);
       ++input)
    state.push_back(
        call.optional(input)
            ? pick(call[input], isBatchFirst ? 1 : 0, direction)
            : call.emitter.filled(0, Element::F32,
                                  {inputs.size(0), call[2].size(-1)}));
  std::vector<Tensor> outputs(length);
  for (int64_t count = 0; count < length; ++count) {
    int64_t time = isReversed ? length - 1 - count : count;
    Results next = cell.step(pick(inputs, 1, time), state);
    outputs[time] = next[0];
    if (call.optional(4)) {
      Tensor isReal = compare(Predicate::GT, along(call[4], 0, 2),
                              static_cast<double>(time));
      outputs[time] = select(isReal, next[0], 0);
      for (auto [fresh, old] : llvm::zip(next, state))
        fresh = select(isReal, fresh, old);
    }
    state = next;
  }
  state.insert(state.begin(), stack(outputs, 1));
  return state;
}

Results recur(const Call &call) {
  if (call.attribute("clip") || call.integer("input_forget", 0) != 0)
    fail("clip and input_forget are not supported");
  std::string way =
      call.choice("direction", {"forward", "reverse", "bidirectional"});
  std::vector<Results> runs{runDirection(call, 0, way == "reverse")};
  if (way == "bidirectional")
    runs.push_back(runDirection(call, 1, true));
  Results results;
  for (size_t output = 0; output < runs[0].size(); ++output) {
    std::vector<Tensor> parts;
    parts.reserve(runs.size());
    for (const Results &run : runs)
      parts.push_back(run[output]);
    Tensor joined = stack(parts, output == 0 ? 2 : 1);
    results.push_back(call.integer("layout", 0) != 0 ? joined
                                                     : moveAxis(joined, 0, -2));
  }
  return results;
}

} // namespace

void addRecurrentRules(Rules &rules) {
  rules.insert({{"GRU", recur}, {"LSTM", recur}, {"RNN", recur}});
}

} // namespace epl::onnx
