// Walks an ONNX graph, and hands each node to the rule for its operation.

#ifndef EPL_LIB_IMPORT_CONVERTER_H
#define EPL_LIB_IMPORT_CONVERTER_H

#include "Interpreter/Frame.h"
#include "Tensors.h"
#include "epl/Import/Onnx.h"

#include <functional>

namespace epl::onnx {

/// The initializers that may become parameters, by name.
using Stored = std::map<std::string, const Data *>;

/// Builds one function, at the emitter's insertion point.
class Converter {
public:
  Converter(Emitter &emitter, Stored &stored)
      : emitter(emitter), stored(stored) {}

  /// Gives the graph's outputs. Its inputs must be defined.
  std::vector<Tensor> convert(const Graph &graph);
  void define(const std::string &name, Tensor tensor) { values[name] = tensor; }
  Tensor find(const std::string &name);

  /// The elements, if they follow from constants, initializers and shapes.
  const interpreter::Tensor *evaluate(Tensor tensor);

  Emitter &emitter;
  bool isTraining = false;
  bool forcesTrainingMode = false;
  int64_t randomStreams = 0;
  /// The lists of tensors that splits have made, by name.
  std::map<std::string, std::vector<Tensor>> sequences;

private:
  void convert(const Node &node);

  Stored &stored;
  std::map<std::string, const Data *> initializers;
  std::map<std::string, Tensor> values;
  interpreter::Frame frame{{}};
  llvm::DenseSet<mlir::Operation *> evaluated;
};

/// What a rule sees of its node.
struct Call {
  Converter &converter;
  Emitter &emitter;
  const Node &node;

  Tensor operator[](size_t input) const;
  /// Null if the input is left out or empty.
  Tensor optional(size_t input) const;
  std::vector<Tensor> inputs() const;
  /// An input that must be known while compiling; nothing if it is left out.
  Shape knownIntegers(size_t input) const;
  std::vector<double> knownReals(size_t input) const;
  int64_t knownInteger(size_t input, int64_t fallback) const;
  double knownReal(size_t input, double fallback) const;

  const Attribute *attribute(llvm::StringRef name) const;
  int64_t integer(llvm::StringRef name,
                  std::optional<int64_t> fallback = {}) const;
  double real(llvm::StringRef name, double fallback) const;
  Shape integers(llvm::StringRef name, Dims fallback = {}) const;
  /// One of the choices, of which the first is the default.
  std::string choice(llvm::StringRef name,
                     llvm::ArrayRef<llvm::StringRef> choices) const;

  bool wants(size_t output) const {
    return output < node.outputs.size() && !node.outputs[output].empty();
  }
};

/// A node's outputs. Optional ones may be missing at the end.
struct Results : std::vector<Tensor> {
  using std::vector<Tensor>::vector;
  Results(Tensor only) : std::vector<Tensor>{only} {}
};

using Rules = std::map<std::string, std::function<Results(const Call &)>>;
const Rules &rules();

void addElementwiseRules(Rules &rules);
void addIndexingRules(Rules &rules);
void addLayerRules(Rules &rules);
void addLossRules(Rules &rules);
void addMovementRules(Rules &rules);
void addRecurrentRules(Rules &rules);
void addReductionRules(Rules &rules);
void addWindowRules(Rules &rules);

/// `torch.gather`: every other axis is a batch. Negative indices wrap.
Tensor takeAlong(Tensor x, Tensor indices, int64_t axis);

struct Objective {
  Tensor loss;
  /// Null unless the loss classifies.
  Tensor accuracy;
};
/// Compares a network's output with a new input, the labels.
Objective buildObjective(OnnxLoss kind, Tensor output,
                         const std::string &label);

} // namespace epl::onnx

#endif // EPL_LIB_IMPORT_CONVERTER_H
