// Rewrites the nodes of opsets 7 to 12 whose form or meaning changed later, so
// that the rules need to know only the forms of opset 13 and on.

#include "Network.h"

#include <algorithm>
#include <cstring>

namespace epl::onnx {
namespace {

template <typename Number>
Data dataOf(Element element, const std::vector<Number> &numbers, bool isList) {
  Data data{element};
  if (isList)
    data.shape = {std::ssize(numbers)};
  data.bytes.resize(numbers.size() * sizeof(Number));
  if (!numbers.empty())
    std::memcpy(data.bytes.data(), numbers.data(), data.bytes.size());
  return data;
}

class Upgrader {
public:
  explicit Upgrader(int64_t opset) : opset(opset) {}

  void upgrade(Graph &graph) {
    std::vector<Node> upgraded;
    for (Node &node : graph.nodes) {
      for (auto &[name, attribute] : node.attributes)
        if (attribute.graph)
          upgrade(*attribute.graph);
      upgrade(node);
      std::ranges::move(constants, std::back_inserter(upgraded));
      constants.clear();
      upgraded.push_back(std::move(node));
    }
    graph.nodes = std::move(upgraded);
  }

private:
  enum class Form : uint8_t { Integers, Reals, Real };

  /// Turns an attribute, if it is there, into a constant input.
  void moveToInput(Node &node, const std::string &name, size_t input,
                   Form form) {
    auto found = node.attributes.find(name);
    if (found == node.attributes.end())
      return;
    std::vector<float> reals(found->second.reals.begin(),
                             found->second.reals.end());
    // A writer may leave out a number that is zero.
    if (form == Form::Real)
      reals.resize(1);
    Node constant{"Constant",
                  node.name,
                  {},
                  {"epl.attribute." + std::to_string(count++)}};
    constant.attributes["value"].tensor =
        form == Form::Integers
            ? dataOf(Element::I64, found->second.integers, /*isList=*/true)
            : dataOf(Element::F32, reals, form == Form::Reals);
    node.inputs.resize(std::max(node.inputs.size(), input + 1));
    node.inputs[input] = constant.outputs.front();
    node.attributes.erase(found);
    constants.push_back(std::move(constant));
  }

  /// Until opset 11, element i of the result came from place i / scale.
  void upgradeResize(Node &node) {
    moveToInput(node, "scales", 1, Form::Reals);
    node.operation = "Resize";
    node.inputs.resize(2);
    node.inputs.insert(node.inputs.begin() + 1, "");
    node.attributes["coordinate_transformation_mode"].texts = {"asymmetric"};
    node.attributes["nearest_mode"].texts = {"floor"};
    if (auto mode = node.attributes.find("mode");
        mode != node.attributes.end() &&
        mode->second.texts == std::vector<std::string>{"bilinear"})
      mode->second.texts = {"linear"};
  }

  void upgrade(Node &node) {
    using enum Form;
    const std::string &operation = node.operation;
    if (operation == "Squeeze" || operation == "Unsqueeze") {
      moveToInput(node, "axes", 1, Integers);
    } else if (operation == "Split") {
      moveToInput(node, "split", 1, Integers);
    } else if (operation == "Slice") {
      moveToInput(node, "starts", 1, Integers);
      moveToInput(node, "ends", 2, Integers);
      moveToInput(node, "axes", 3, Integers);
    } else if (operation == "Pad") {
      moveToInput(node, "pads", 1, Integers);
      moveToInput(node, "value", 2, Real);
    } else if (operation == "Clip") {
      moveToInput(node, "min", 1, Real);
      moveToInput(node, "max", 2, Real);
    } else if (operation == "TopK") {
      moveToInput(node, "k", 1, Integers);
    } else if (operation == "Dropout") {
      moveToInput(node, "ratio", 1, Real);
    } else if (operation == "Scatter") {
      node.operation = "ScatterElements";
    } else if (operation == "Upsample" ||
               (operation == "Resize" && opset < 11)) {
      upgradeResize(node);
    } else if (operation == "Softmax" || operation == "LogSoftmax" ||
               operation == "Hardmax") {
      node.attributes.try_emplace("axis", Attribute{{1}});
      node.spansTrailingAxes = true;
    } else if (auto spatial = node.attributes.find("spatial");
               operation == "BatchNormalization" &&
               spatial != node.attributes.end() &&
               spatial->second.integers != std::vector<int64_t>{1}) {
      fail(node.describe(),
           ": spatial=0 is not supported; export it with opset 9 or later");
    }
  }

  int64_t opset;
  int64_t count = 0;
  std::vector<Node> constants;
};

} // namespace

void upgradeNodes(Network &network) {
  if (network.opset < 13)
    Upgrader(network.opset).upgrade(network.graph);
}

} // namespace epl::onnx
