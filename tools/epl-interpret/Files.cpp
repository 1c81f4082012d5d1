// Loads state and batches, and saves results, through the runtime's own code.

#include "Files.h"

#include "Support/Messages.h"
#include "Weights/State.h"

namespace epl::interpreter {
namespace {

using runtime::ElementType;
using runtime::fail;
using runtime::quote;
using runtime::toString;

ElementType elementTypeOf(const Tensor &tensor) {
  if (tensor.isReal())
    return ElementType::F32;
  unsigned width = tensor.type.getElementTypeBitWidth();
  if (width == 1)
    return ElementType::Bool;
  return width == 32 ? ElementType::I32 : ElementType::I64;
}

/// Sets the tensor from the elements that `read` stores in the bytes it gets.
template <typename Element>
void fillAs(Tensor &tensor,
            llvm::function_ref<void(std::span<std::byte>)> read) {
  std::vector<Element> elements(tensor.size());
  read(std::as_writable_bytes(std::span(elements)));
  if (tensor.isReal())
    tensor.reals.assign(elements.begin(), elements.end());
  else
    tensor.integers.assign(elements.begin(), elements.end());
}

void fill(Tensor &tensor, ElementType type,
          llvm::function_ref<void(std::span<std::byte>)> read) {
  if (type == ElementType::F64)
    fillAs<double>(tensor, read);
  else if (type == ElementType::F32)
    fillAs<float>(tensor, read);
  else if (type == ElementType::I64)
    fillAs<int64_t>(tensor, read);
  else if (type == ElementType::I32)
    fillAs<int32_t>(tensor, read);
  else
    fillAs<uint8_t>(tensor, read);
}

/// Fills the tensor from the stored elements from `first` on.
void readInto(Tensor &tensor, const runtime::SafetensorsReader &file,
              const std::string &name, int64_t first) {
  const runtime::StoredTensor &stored = *file.find(name);
  bool isExact = tensor.isReal() && stored.type == ElementType::F64;
  ElementType type = isExact ? ElementType::F64 : elementTypeOf(tensor);
  fill(tensor, type, [&](std::span<std::byte> bytes) {
    if (auto lost = file.read(stored, first, tensor.size(), type, bytes.data()))
      fail(quote(file.path()), ": ", quote(name), ", element ", lost->index,
           ": the value ", lost->text, " does not fit the model's type ",
           runtime::nameOf(type));
  });
}

/// The first of the parameter's names that the file has.
std::optional<std::string> nameInFile(ParameterOp parameter,
                                      const runtime::SafetensorsReader *file) {
  if (file == nullptr ||
      (parameter.getRole() == Role::Optimizer && parameter.getInit()))
    return std::nullopt;
  std::vector<std::string> names = {parameter.getSymName().str()};
  if (mlir::ArrayAttr aliases = parameter.getAliasesAttr())
    for (llvm::StringRef alias : aliases.getAsValueRange<mlir::StringAttr>())
      names.push_back(alias.str());
  for (const std::string &name : names)
    if (file->find(name) != nullptr)
      return name;
  return std::nullopt;
}

runtime::Initializer toInitializer(InitAttr init) {
  using Kind = runtime::Initializer::Kind;
  double a = init.getA().getValueAsDouble();
  if (init.getKind() == InitKind::Constant)
    return {Kind::Constant, a};
  return {init.getKind() == InitKind::Uniform ? Kind::Uniform : Kind::Normal, a,
          init.getB().getValueAsDouble()};
}

/// What `epl.starting_values` adds to a parameter's `init`.
void refine(runtime::Initializer &initializer, ParameterOp parameter) {
  using mlir::DictionaryAttr;
  auto entry = parameter->getParentOp()->getAttrOfType<DictionaryAttr>(
      "epl.starting_values");
  for (llvm::StringRef key :
       {llvm::StringRef("tensors"), parameter.getSymName()})
    entry = entry ? entry.getAs<DictionaryAttr>(key) : entry;
  if (!entry)
    return;
  auto real = [](DictionaryAttr in, const char *key, double otherwise) {
    auto value = in.getAs<mlir::FloatAttr>(key);
    return value ? value.getValueAsDouble() : otherwise;
  };
  auto whole = [](DictionaryAttr in, const char *key) -> int64_t {
    auto value = in.getAs<mlir::IntegerAttr>(key);
    return value ? value.getInt() : 0;
  };
  initializer.lowest = real(entry, "lowest", initializer.lowest);
  initializer.highest = real(entry, "highest", initializer.highest);
  if (auto fills = entry.getAs<mlir::ArrayAttr>("fills"))
    for (mlir::Attribute each : fills)
      if (auto fill = llvm::dyn_cast<DictionaryAttr>(each))
        initializer.fills.push_back({whole(fill, "first"), whole(fill, "count"),
                                     real(fill, "value", 0)});
}

/// Has the runtime start a program that holds only this parameter.
void initialize(Tensor &tensor, ParameterOp parameter, uint64_t seed) {
  runtime::Program program;
  runtime::StateTensor &state =
      program.stages.emplace_back().state.emplace_back();
  state.name = parameter.getSymName();
  state.type = elementTypeOf(tensor);
  state.shape = tensor.shape();
  if (InitAttr init = parameter.getInitAttr())
    refine(state.initializer.emplace(toInitializer(init)), parameter);
  runtime::StateLoader loader(program, {});
  auto device = runtime::createCpuDevice(state.bytes());
  loader.load(*device, seed);
  fill(tensor, state.type,
       [&](std::span<std::byte> bytes) { device->read(0, bytes); });
}

/// Those of all stages.
std::vector<InputOp> inputsOf(ModelOp model, Purpose purpose) {
  std::vector<InputOp> inputs;
  for (FunctionOp function : model.getOps<FunctionOp>())
    if (function.getPurpose() == purpose)
      llvm::append_range(inputs, function.getOps<InputOp>());
  return inputs;
}

} // namespace

NamedTensors loadState(ModelOp model, const runtime::SafetensorsReader *file,
                       uint64_t seed) {
  NamedTensors state;
  for (ParameterOp parameter : model.getOps<ParameterOp>()) {
    Tensor tensor(getGlobalType(parameter));
    if (std::optional<std::string> name = nameInFile(parameter, file)) {
      const runtime::Shape &shape = file->find(*name)->shape;
      if (tensor.shape() != llvm::ArrayRef(shape))
        fail(quote(file->path()), ": ", quote(*name), " has shape ",
             toString(shape), ", but the model needs ",
             toString(tensor.shape()));
      readInto(tensor, *file, *name, 0);
    } else {
      initialize(tensor, parameter, seed);
    }
    state.emplace(parameter.getSymName(), std::move(tensor));
  }
  return state;
}

NamedTensors loadBatch(ModelOp model, Purpose purpose,
                       const runtime::SafetensorsReader *file, int64_t index) {
  NamedTensors batch;
  for (InputOp input : inputsOf(model, purpose)) {
    std::string name = input.getName().str();
    const runtime::StoredTensor *column = file ? file->find(name) : nullptr;
    if (column == nullptr)
      fail("the model's input ", quote(name), " needs a column in --data");
    Tensor tensor(getGlobalType(input));
    llvm::ArrayRef<int64_t> shape = column->shape;
    if (shape.empty() || shape.front() < tensor.shape().front() ||
        shape.drop_front() != tensor.shape().drop_front())
      fail(quote(file->path()), ": ", quote(name), " has shape ",
           toString(column->shape), ", but a batch needs ",
           toString(tensor.shape()));
    int64_t batches = shape.front() / tensor.shape().front();
    readInto(tensor, *file, name, index % batches * tensor.size());
    batch.emplace(name, std::move(tensor));
  }
  return batch;
}

void saveTensors(const NamedTensors &tensors, const std::string &path) {
  std::vector<runtime::SafetensorsWriter::Entry> entries;
  for (const auto &[name, tensor] : tensors) {
    ElementType type = tensor.isReal() ? ElementType::F64 : ElementType::I64;
    if (elementTypeOf(tensor) == ElementType::Bool)
      type = ElementType::Bool;
    entries.push_back({name, type, tensor.shape()});
  }
  runtime::SafetensorsWriter writer(path, entries);
  for (auto [i, entry] : llvm::enumerate(entries)) {
    const Tensor &tensor = tensors.at(entry.name);
    if (entry.type == ElementType::F64) {
      writer.write(i, 0, std::as_bytes(std::span(tensor.reals)));
    } else if (entry.type == ElementType::I64) {
      writer.write(i, 0, std::as_bytes(std::span(tensor.integers)));
    } else {
      std::vector<uint8_t> bits(tensor.integers.begin(), tensor.integers.end());
      writer.write(i, 0, std::as_bytes(std::span(bits)));
    }
  }
  writer.commit();
}

} // namespace epl::interpreter
