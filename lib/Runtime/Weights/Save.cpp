// Saving the weights of all stages as one file.

#include "Weights/Save.h"

#include "Weights/Part.h"

namespace epl::runtime {
namespace {

/// Any would do, as the program's own messages have all been sent by now.
constexpr int saveTag = 0;

/// Calls `visit(stage, tensor)` for each weight, in the order of the entries.
template <typename Visit>
void forEachWeight(const Program &program, Visit visit) {
  for (int stage = 0; stage < std::ssize(program.stages); ++stage)
    for (const StateTensor &tensor : program.stages[stage].state)
      if (tensor.role == StateTensor::Role::Weight)
        visit(stage, tensor);
}

void sendPart(const StateTensor &tensor, Device &device, Network &network) {
  std::vector<std::byte> buffer;
  forEachPiece(tensor, network.place(), [&](const std::vector<Run> &runs) {
    Stretch stretch(tensor, runs, buffer);
    device.read(tensor.offset + stretch.offset, stretch.bytes);
    Messenger &messenger = network.messenger();
    network.wait(messenger, messenger.startSend(0, saveTag, stretch.bytes));
  });
}

class Collector {
public:
  Collector(const Program &program, Device &device, Network &network)
      : program(program), device(device), network(network) {}

  /// Puts together the piece of a weight that starts at element `first`.
  std::span<const std::byte> collect(const std::vector<Place> &holders,
                                     const StateTensor &tensor, int64_t first) {
    int64_t width = byteWidth(tensor.type);
    piece.resize(
        std::min(pieceElements, elementCount(tensor.wholeShape()) - first) *
        width);
    for (Place place : holders) {
      std::vector<Run> runs = runsInPiece(tensor, place, first);
      if (runs.empty())
        continue;
      Stretch stretch(tensor, runs, buffer);
      fetch(program.rankAt(place), tensor.offset + stretch.offset,
            stretch.bytes);
      stretch.copyTo(piece, first);
    }
    return piece;
  }

private:
  void fetch(int rank, int64_t offset, std::span<std::byte> bytes) {
    if (rank == 0)
      return device.read(offset, bytes);
    Messenger &messenger = network.messenger();
    network.wait(messenger, messenger.startReceive(rank, saveTag, bytes));
  }

  const Program &program;
  Device &device;
  Network &network;
  std::vector<std::byte> piece;
  std::vector<std::byte> buffer;
};

void writeWeights(const Program &program, Device &device, Network &network,
                  const std::string &path) {
  SafetensorsWriter writer(path, savedEntries(program));
  Collector collector(program, device, network);
  size_t firstEntry = 0;
  forEachWeight(program, [&](int stage, const StateTensor &tensor) {
    std::vector<Place> holders = firstHolders(program, stage, tensor);
    int64_t total = elementCount(tensor.wholeShape());
    for (int64_t first = 0; first < total; first += pieceElements) {
      std::span<const std::byte> piece =
          collector.collect(holders, tensor, first);
      for (size_t i = 0; i < tensor.names.size(); ++i)
        writer.write(firstEntry + i, first * byteWidth(tensor.type), piece);
    }
    firstEntry += tensor.names.size();
  });
  writer.commit();
}

} // namespace

std::vector<SafetensorsWriter::Entry> savedEntries(const Program &program) {
  std::vector<SafetensorsWriter::Entry> entries;
  forEachWeight(program, [&](int, const StateTensor &tensor) {
    for (const std::string &name : tensor.names)
      entries.push_back({name, tensor.type, tensor.wholeShape()});
  });
  return entries;
}

void saveWeights(const Program &program, Device &device, Network &network,
                 const std::string &path) {
  const Place &place = network.place();
  if (program.rankAt(place) == 0)
    return writeWeights(program, device, network, path);
  forEachWeight(program, [&](int stage, const StateTensor &tensor) {
    if (place.stage == stage && isFirstHolder(tensor, place))
      sendPart(tensor, device, network);
  });
}

} // namespace epl::runtime
