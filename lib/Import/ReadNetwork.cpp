// Parses an ONNX file, and loads its tensors from wherever they lie.

#include "Network.h"
#include "Onnx.pb.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <cmath>
#include <cstring>
#include <filesystem>
#include <fstream>

namespace epl::onnx {
namespace {

namespace fs = std::filesystem;

enum Number : uint8_t {
  Float = 1,
  UInt8 = 2,
  Int8 = 3,
  UInt16 = 4,
  Int16 = 5,
  Int32 = 6,
  Int64 = 7,
  Bool = 9,
  Float16 = 10,
  Double = 11,
  UInt32 = 12,
  UInt64 = 13,
  BFloat16 = 16,
};

float widenHalf(uint64_t bits) {
  int exponent = static_cast<int>(bits >> 10 & 31);
  auto fraction = static_cast<float>(bits & 1023);
  float size =
      std::ldexp(exponent == 0 ? 2 * fraction : fraction + 1024, exponent - 25);
  if (exponent == 31)
    size = fraction == 0 ? INFINITY : NAN;
  return (bits & 0x8000) != 0 ? -size : size;
}

/// From the little-endian elements of an ONNX type to those that EPL holds.
std::string convert(std::string stored, int number) {
  auto [element, width, isSigned] = decodeElement(number);
  size_t wanted = byteWidth(element), count = stored.size() / width;
  if (number == Float || number == Int32 || number == Int64)
    return stored;
  std::string bytes(count * wanted, '\0');
  for (size_t i = 0; i < count; ++i) {
    uint64_t bits = 0;
    std::memcpy(&bits, &stored[i * width], width);
    if (number == Double)
      bits = std::bit_cast<uint32_t>(
          static_cast<float>(std::bit_cast<double>(bits)));
    else if (number == Float16)
      bits = std::bit_cast<uint32_t>(widenHalf(bits));
    else if (number == BFloat16)
      bits <<= 16;
    else if (number == Bool)
      bits = bits != 0 ? 1 : 0;
    else if (isSigned && bits >> (8 * width - 1) != 0)
      bits -= uint64_t{1} << 8 * width;
    std::memcpy(&bytes[i * wanted], &bits, wanted);
  }
  return bytes;
}

std::string pack(const auto &numbers, size_t width) {
  std::string bytes;
  for (auto number : numbers)
    bytes.append(reinterpret_cast<const char *>(&number), width);
  return bytes;
}

class Reader {
public:
  explicit Reader(const fs::path &network) : folder(network.parent_path()) {
    std::error_code problem;
    roots = {fs::canonical(fs::absolute(network).parent_path(), problem)};
    // Hugging Face's cache: REPO/snapshots/COMMIT/... links to REPO/blobs/.
    for (fs::path above = roots.front(); above.has_relative_path();
         above = above.parent_path())
      if (above.parent_path().filename() == "snapshots")
        roots.push_back(above.parent_path().parent_path() / "blobs");
  }

  Graph readGraph(wire::Graph &stored) {
    if (!stored.sparse_initializers().empty())
      fail("sparse initializers are not supported; store them dense");
    Graph graph;
    for (wire::Tensor &tensor : *stored.mutable_initializers())
      if (!graph.initializers.emplace(tensor.name(), readData(tensor)).second)
        fail("two initializers are named '", tensor.name(), "'");
    for (const wire::Port &port : stored.inputs())
      if (!graph.initializers.contains(std::string(port.name())))
        graph.inputs.push_back(readInput(port));
    for (const wire::Port &port : stored.outputs())
      graph.outputs.emplace_back(port.name());
    for (wire::Node &node : *stored.mutable_nodes())
      graph.nodes.push_back(readNode(node));
    return graph;
  }

  bool convertedFloats = false;

private:
  static Input readInput(const wire::Port &port) try {
    if (!port.type().tensor().has_shape())
      fail("it must be a tensor of known rank");
    Input input{std::string(port.name()),
                decodeElement(port.type().tensor().element()).element};
    for (const auto &dimension : port.type().tensor().shape().dimensions())
      input.shape.push_back({std::max<int64_t>(dimension.size(), 0),
                             std::string(dimension.name())});
    return input;
  } catch (const std::runtime_error &error) {
    fail("input '", port.name(), "': ", error.what());
  }

  Node readNode(wire::Node &stored) {
    Node node{std::string(stored.operation()),
              std::string(stored.name()),
              {stored.inputs().begin(), stored.inputs().end()},
              {stored.outputs().begin(), stored.outputs().end()}};
    if (!stored.domain().empty() && stored.domain() != "ai.onnx")
      node.operation = std::string(stored.domain()) + "." + node.operation;
    for (wire::Attribute &given : *stored.mutable_attributes()) {
      Attribute &attribute = node.attributes[std::string(given.name())];
      attribute = {{given.integers().begin(), given.integers().end()},
                   {given.reals().begin(), given.reals().end()},
                   {given.texts().begin(), given.texts().end()}};
      if (given.has_integer())
        attribute.integers.push_back(given.integer());
      if (given.has_real())
        attribute.reals.push_back(given.real());
      if (given.has_text())
        attribute.texts.emplace_back(given.text());
      if (given.has_tensor())
        attribute.tensor = readData(*given.mutable_tensor());
      if (given.has_graph())
        attribute.graph =
            std::make_shared<Graph>(readGraph(*given.mutable_graph()));
    }
    return node;
  }

  Data readData(wire::Tensor &tensor) try {
    int number = tensor.element();
    auto [element, width, isSigned] = decodeElement(number);
    convertedFloats |= element == Element::F32 && number != Float;
    Data data{element, {tensor.shape().begin(), tensor.shape().end()}};
    uint64_t size = countElements(data.shape) * width;
    std::string stored;
    if (tensor.location() == 1)
      stored = readExternal(tensor, size);
    else if (tensor.has_raw())
      stored = std::move(*tensor.mutable_raw());
    else if (number == Float)
      stored = pack(tensor.floats(), width);
    else if (number == Double)
      stored = pack(tensor.doubles(), width);
    else if (number == Int64)
      stored = pack(tensor.int64s(), width);
    else if (number == UInt32 || number == UInt64)
      stored = pack(tensor.uint64s(), width);
    else
      stored = pack(tensor.int32s(), width);
    if (stored.size() != size)
      fail("it has ", stored.size(), " bytes, but its shape needs ", size,
           "; the file is damaged");
    data.bytes = convert(std::move(stored), number);
    return data;
  } catch (const std::runtime_error &error) {
    fail("tensor '", tensor.name(), "': ", error.what());
  }

  std::string readExternal(const wire::Tensor &tensor, uint64_t size) const {
    fs::path name;
    uint64_t offset = 0, length = size;
    for (const auto &entry : tensor.external()) {
      std::string_view text = entry.value();
      if (entry.key() == "location")
        name = fs::path(text).lexically_normal();
      if (entry.key() != "offset" && entry.key() != "length")
        continue;
      auto [end, problem] =
          std::from_chars(text.data(), text.data() + text.size(),
                          entry.key() == "offset" ? offset : length);
      if (problem != std::errc() || end != text.data() + text.size())
        fail("its external ", entry.key(), " '", text, "' is not a number");
    }
    // A downloaded network must not copy other files into its weights.
    if (name.empty() || name.is_absolute() || *name.begin() == "..")
      fail("its data must lie in the network's folder, not at ", name);
    std::error_code problem;
    uint64_t available = fs::file_size(folder / name, problem);
    if (problem)
      fail("cannot read its data from ", folder / name, ": ", problem.message(),
           "; keep that file beside the network");
    if (fs::path real = fs::canonical(folder / name, problem); !isInside(real))
      fail("its data must lie in the network's folder, but ", name,
           " leads by a link to ", real, "; copy that file there instead");
    if (length != size || offset > available || size > available - offset)
      fail("it needs ", size, " bytes from offset ", offset, " of ",
           folder / name, ", which has ", available, " and gives it ", length);
    std::string bytes(size, '\0');
    std::ifstream file(folder / name, std::ios::binary);
    if (!file.seekg(static_cast<std::streamoff>(offset))
             .read(bytes.data(), static_cast<std::streamsize>(size)))
      fail("cannot read its data from ", folder / name);
    return bytes;
  }

  bool isInside(const fs::path &real) const {
    return std::ranges::any_of(roots, [&](const fs::path &root) {
      return !root.empty() &&
             std::ranges::mismatch(root, real).in1 == root.end();
    });
  }

  fs::path folder;
  /// Where external data may lie, once links are followed.
  std::vector<fs::path> roots;
};

} // namespace

ElementCode decodeElement(int64_t number) {
  static const std::map<int64_t, ElementCode> codes{
      {Float, {Element::F32, 4, true}},   {Double, {Element::F32, 8, true}},
      {Float16, {Element::F32, 2, true}}, {BFloat16, {Element::F32, 2, true}},
      {Int8, {Element::I32, 1, true}},    {UInt8, {Element::I32, 1, false}},
      {Int16, {Element::I32, 2, true}},   {UInt16, {Element::I32, 2, false}},
      {Int32, {Element::I32, 4, true}},   {UInt32, {Element::I64, 4, false}},
      {Int64, {Element::I64, 8, true}},   {UInt64, {Element::I64, 8, false}},
      {Bool, {Element::Bool, 1, false}}};
  if (!codes.contains(number))
    fail("element type ", number,
         " is not supported; use floats of 16 bits or more, integers or "
         "booleans");
  return codes.at(number);
}

int64_t countElements(const std::vector<int64_t> &shape) {
  constexpr int64_t most = int64_t{1} << 40;
  int64_t count = 1;
  for (int64_t size : shape) {
    if (size < 0 || (size > 0 && count > most / size))
      fail("a shape with a dimension of ", size, " is impossible");
    count *= std::max<int64_t>(size, 1);
  }
  return std::ranges::count(shape, 0) > 0 ? 0 : count;
}

Network readNetwork(const std::string &path) {
  std::error_code problem;
  if (fs::is_directory(path, problem))
    fail("it is a folder; give the .onnx file");
  std::ifstream file(path, std::ios::binary);
  if (!file)
    fail("cannot read it: ", std::strerror(errno));
  wire::Model model;
  if (!model.ParseFromIstream(&file) || !model.has_graph())
    fail("this is not an ONNX model, or it is damaged; export or copy it "
         "again");
  Network network;
  for (const auto &set : model.operator_sets())
    if (set.domain().empty() || set.domain() == "ai.onnx")
      network.opset = set.version();
  Reader reader(path);
  network.graph = reader.readGraph(*model.mutable_graph());
  network.convertedFloats = reader.convertedFloats;
  return network;
}

} // namespace epl::onnx
