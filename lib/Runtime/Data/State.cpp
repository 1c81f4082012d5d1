// The model's state: where it comes from, and saving it.

#include "Data/State.h"

#include "Support/Messages.h"
#include "epl/Support/Random.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numbers>
#include <set>

namespace epl::runtime {
namespace {

using Role = StateTensor::Role;

/// State passes through a buffer of this many elements, so that no second copy
/// of a tensor is ever held.
constexpr int64_t pieceElements = 1 << 16;

/// Calls `visit(first, count, bytes)` for each piece of the tensor.
template <typename Visit>
void forEachPiece(const Tensor &tensor, Visit visit) {
  int64_t total = elementCount(tensor.shape);
  int64_t width = byteWidth(tensor.type);
  std::vector<std::byte> buffer(std::min(total, pieceElements) * width);
  for (int64_t first = 0; first < total; first += pieceElements) {
    int64_t count = std::min(total - first, pieceElements);
    visit(first, count, std::span(buffer).first(count * width));
  }
}

double initialValue(const Initializer &initializer, uint64_t key,
                    uint64_t index) {
  auto [kind, a, b] = initializer;
  if (kind == Initializer::Kind::Uniform)
    return a + (b - a) * random::uniformAt(key, index);
  // Box and Muller's transform.
  float radius =
      std::sqrt(-2 * std::log(1 - random::uniformAt(key, 2 * index)));
  float angle =
      2 * std::numbers::pi_v<float> * random::uniformAt(key, 2 * index + 1);
  return a + b * radius * std::cos(angle);
}

void initialize(const Tensor &tensor, const Initializer &initializer,
                uint64_t seed, Device &device) {
  uint64_t nameHash = 0;
  for (char letter : tensor.name)
    nameHash = random::mix64(nameHash + static_cast<unsigned char>(letter));
  uint64_t key = random::streamKey(seed, 0, nameHash);

  bool isConstant = initializer.kind == Initializer::Kind::Constant;
  std::vector<double> values(
      std::min(elementCount(tensor.shape), pieceElements), initializer.a);
  forEachPiece(tensor, [&](int64_t first, int64_t count,
                           std::span<std::byte> piece) {
    if (!isConstant) {
#pragma omp parallel for
      for (int64_t i = 0; i < count; ++i)
        values[i] = initialValue(initializer, key, first + i);
    }
    if (first == 0 || !isConstant)
      if (auto lost = convertElements(ElementType::F64,
                                      std::as_bytes(std::span(values)).data(),
                                      tensor.type, piece.data(), count))
        fail("the initialiser of ", quote(tensor.name), " gives ", lost->text,
             ", which does not fit its type ", nameOf(tensor.type));
    device.write(tensor.offset + first * byteWidth(tensor.type), piece);
  });
}

void copyFromFile(const Tensor &tensor, const SafetensorsReader &file,
                  const std::vector<std::string> &names, Device &device) {
  std::vector<std::byte> tied;
  forEachPiece(tensor, [&](int64_t first, int64_t count,
                           std::span<std::byte> piece) {
    auto read = [&](const std::string &name, std::byte *target) {
      if (auto lost =
              file.read(*file.find(name), first, count, tensor.type, target))
        fail(quote(file.path()), ": ", quote(name), ", element ", lost->index,
             ": the value ", lost->text, " does not fit the model's type ",
             nameOf(tensor.type));
    };
    read(names.front(), piece.data());
    for (const std::string &alias : std::span(names).subspan(1)) {
      tied.resize(piece.size());
      read(alias, tied.data());
      if (std::memcmp(tied.data(), piece.data(), piece.size()) != 0)
        fail(quote(file.path()), ": ", quote(names.front()), " and ",
             quote(alias), " differ, but the model ties them; keep only one");
    }
    device.write(tensor.offset + first * byteWidth(tensor.type), piece);
  });
}

} // namespace

StateLoader::StateLoader(const Program &program,
                         const std::optional<std::string> &weightsPath)
    : program(program),
      file(weightsPath ? std::make_unique<SafetensorsReader>(*weightsPath)
                       : nullptr) {
  std::set<std::string> used;
  std::vector<std::string> missing;
  for (const StateTensor &tensor : program.state) {
    std::vector<std::string> names = namesInFile(tensor);
    bool mustBeInFile =
        !tensor.initializer || (file && tensor.role == Role::Weight);
    if (names.empty() && mustBeInFile)
      missing.push_back(tensor.name);
    for (const std::string &name : names) {
      const Shape &shape = file->find(name)->shape;
      if (shape != tensor.shape)
        fail(quote(file->path()), ": ", quote(name), " has shape ",
             toString(shape), ", but the model needs ", toString(tensor.shape));
      used.insert(name);
    }
  }
  if (!file) {
    if (!missing.empty())
      fail("the model has no initialiser for ", quoteList(missing),
           "; give its starting values with --weights");
    return;
  }
  ignored = file->names();
  std::erase_if(ignored, [&](const auto &name) { return used.contains(name); });
  if (!missing.empty())
    fail(quote(file->path()), " lacks ", quoteList(missing),
         ignored.empty()
             ? ""
             : "; the model does not know its " + quoteList(ignored));
}

std::vector<std::string>
StateLoader::namesInFile(const StateTensor &tensor) const {
  std::vector<std::string> names;
  if (file && tensor.role != Role::Optimizer)
    for (const std::string &name : tensor.names)
      if (file->find(name) != nullptr)
        names.push_back(name);
  return names;
}

void StateLoader::load(Device &device, uint64_t seed) const {
  for (const ConstantBlock &block : program.constants)
    device.write(block.offset, std::span(block.data, block.bytes));
  for (const StateTensor &tensor : program.state) {
    std::vector<std::string> names = namesInFile(tensor);
    if (!names.empty())
      copyFromFile(tensor, *file, names, device);
    else if (tensor.initializer)
      initialize(tensor, *tensor.initializer, seed, device);
  }
}

std::vector<SafetensorsWriter::Entry> savedEntries(const Program &program) {
  std::vector<SafetensorsWriter::Entry> entries;
  for (const StateTensor &tensor : program.state)
    if (tensor.role == Role::Weight)
      for (const std::string &name : tensor.names)
        entries.push_back({name, tensor.type, tensor.shape});
  return entries;
}

void saveWeights(const Program &program, Device &device,
                 const std::string &path) {
  SafetensorsWriter writer(path, savedEntries(program));
  size_t firstEntry = 0;
  for (const StateTensor &tensor : program.state) {
    if (tensor.role != Role::Weight)
      continue;
    forEachPiece(tensor,
                 [&](int64_t first, int64_t, std::span<std::byte> piece) {
                   int64_t offset = first * byteWidth(tensor.type);
                   device.read(tensor.offset + offset, piece);
                   for (size_t i = 0; i < tensor.names.size(); ++i)
                     writer.write(firstEntry + i, offset, piece);
                 });
    firstEntry += tensor.names.size();
  }
  writer.commit();
}

} // namespace epl::runtime
