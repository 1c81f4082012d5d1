// An ONNX file's contents, checked and free of Protobuf.

#ifndef EPL_LIB_IMPORT_NETWORK_H
#define EPL_LIB_IMPORT_NETWORK_H

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

namespace epl::onnx {

/// The importer's way out: each caller that knows a place adds it in front.
template <typename... Parts>
[[noreturn]] void fail(const Parts &...parts) {
  std::ostringstream text;
  (text << ... << parts);
  throw std::runtime_error(text.str());
}

enum class Element : uint8_t { F32, I64, I32, Bool };

/// How EPL holds one of ONNX's element types, which are numbered.
struct ElementCode {
  Element element;
  int storedBytes;
  bool isSigned;
};
ElementCode decodeElement(int64_t number);

inline int byteWidth(Element element) {
  return element == Element::I64 ? 8 : element == Element::Bool ? 1 : 4;
}

/// Fails if a size is negative, or the product is absurd.
int64_t countElements(const std::vector<int64_t> &shape);

struct Data {
  Element element = Element::F32;
  std::vector<int64_t> shape;
  /// Row-major, already converted to `element`.
  std::string bytes;
};

struct Graph;

/// A single number is a list of one.
struct Attribute {
  std::vector<int64_t> integers;
  std::vector<double> reals;
  std::vector<std::string> texts;
  std::optional<Data> tensor;
  std::shared_ptr<Graph> graph;
};

struct Node {
  /// With its domain in front, unless that is the standard one.
  std::string operation;
  std::string name;
  /// An empty name leaves out an optional one.
  std::vector<std::string> inputs, outputs;
  std::map<std::string, Attribute, std::less<>> attributes;
  /// Before opset 13, a softmax took all axes from its own on for one.
  bool spansTrailingAxes = false;

  std::string describe() const {
    return operation + " '" +
           (name.empty() && !outputs.empty() ? outputs.front() : name) + "'";
  }
};

struct Input {
  struct Dimension {
    /// 0 if it is not fixed.
    int64_t size;
    std::string name;
  };
  std::string name;
  Element element;
  std::vector<Dimension> shape;
};

struct Graph {
  std::vector<Node> nodes;
  std::map<std::string, Data> initializers;
  /// Without those that have an initializer.
  std::vector<Input> inputs;
  std::vector<std::string> outputs;
};

struct Network {
  Graph graph;
  int64_t opset = 0;
  /// Some floats were stored in another width than 32 bits.
  bool convertedFloats = false;
};

Network readNetwork(const std::string &path);

/// Gives the nodes of an opset below 13 the forms that they have had since.
void upgradeNodes(Network &network);

} // namespace epl::onnx

#endif // EPL_LIB_IMPORT_NETWORK_H
