// A compiled program, parsed from its manifest. See docs/program-format.md.

#ifndef EPL_RUNTIME_PROGRAM_H
#define EPL_RUNTIME_PROGRAM_H

#include "epl/Runtime/Abi.h"
#include "epl/Runtime/ElementType.h"
#include "epl/Runtime/LibraryCall.h"
#include "epl/Runtime/Reporting.h"
#include "epl/Runtime/StartingValues.h"

#include <array>
#include <map>
#include <variant>

namespace epl::runtime {

/// A dense, named tensor in the arena.
struct Tensor {
  std::string name;
  ElementType type = ElementType::F32;
  Shape shape;
  int64_t offset = 0;

  int64_t bytes() const { return elementCount(shape) * byteWidth(type); }
};

/// How the ranks of a stage divide a tensor: each holds one run of each of the
/// equal groups of a dimension.
struct Shard {
  size_t dim = 0;
  int64_t groups = 1;
  /// Of the whole dimension.
  int64_t size = 0;
};

/// Its `shape` is that of one rank's part.
struct StateTensor : Tensor {
  enum class Role : uint8_t { Weight, Constant, Optimizer };
  Role role = Role::Weight;
  /// `name`, then its aliases.
  std::vector<std::string> names;
  std::optional<Initializer> initializer;
  std::optional<Shard> shard;
  /// If the replicas divide that part: how many of its elements each holds.
  std::optional<int64_t> flatShard;
  Pretrained pretrained;
  /// Above 1, so many neighbouring replicas divide the part by expert, and the
  /// groups of them divide the rest of the way to `flatShard`.
  int expertDevices = 1;

  /// What one rank stores.
  int64_t heldElements() const {
    return flatShard.value_or(elementCount(shape));
  }
  Shape wholeShape() const;
  /// Which of the flat shards that replica holds.
  int flatShardOf(int replica) const;
};

struct Output : Tensor {
  bool perExample = false;

  bool isScalar() const { return !perExample && elementCount(shape) == 1; }
};

struct ConstantBlock {
  int64_t offset;
  const std::byte *data;
  int64_t bytes;
};

/// `Expert` and `Context` each run through a group of neighbouring replicas,
/// and `ExpertData` and `ContextData` from group to group.
enum class Axis : uint8_t {
  Data,
  Split,
  Expert,
  ExpertData,
  Context,
  ContextData
};
inline constexpr std::array allAxes{Axis::Data,    Axis::Split,
                                    Axis::Expert,  Axis::ExpertData,
                                    Axis::Context, Axis::ContextData};
/// As the manifest has it.
std::string_view nameOf(Axis axis);

enum class Reduction : uint8_t { Sum, Max, Min };

struct KernelOp {
  int64_t index;
  EplKernel entry;
  int64_t tasks;
  std::vector<int64_t> buffers;
  bool isOnHost = false;
  /// What it reads and writes, for the profile.
  int64_t bytes = 0;
  /// In bytes, one for each of `buffers`. Empty if the manifest has none.
  std::vector<int64_t> sizes;
};

struct CallOp {
  std::string routine;
  std::vector<View> inputs;
  std::vector<View> outputs;
  std::shared_ptr<const nlohmann::json> attributes;
  /// The part of the arena that is the call's own while it runs.
  int64_t workspaceOffset = 0, workspaceBytes = 0;
};

struct ScalarOp {
  enum class Kind : uint8_t { Step, LearningRate, Key, Rank, ValidRows };
  Kind kind;
  int64_t index;
  int64_t offset;
};

struct CheckIndicesOp {
  ElementType type;
  int64_t count;
  int64_t offset;
  int64_t limit;
  std::string what;
};

struct CollectiveOp {
  enum class Kind : uint8_t { AllReduce, AllGather, ReduceScatter, AllToAll };
  Kind kind = Kind::AllReduce;
  size_t event = 0;
  Axis axis = Axis::Data;
  Reduction reduction = Reduction::Sum;
  /// U8 for those that only move bytes.
  ElementType type = ElementType::U8;
  int64_t count = 0;
  int64_t source = 0;
  int64_t offset = 0;
};

/// An all-to-all of as many rows as a table in the arena says.
struct ExchangeRowsOp {
  int64_t source, offset, rowBytes;
  /// The table: an i64 for each rank of the expert axis and each group.
  int64_t counts, groups;
  bool isBack;
  /// Whether the table is as it was when it was last read.
  bool isKnown;
};

/// Between the device's memory and the host's.
struct CopyOp {
  size_t event;
  int64_t bytes;
  int64_t source;
  int64_t offset;
};

struct WaitOp {
  size_t event;
  /// None for a copy.
  std::optional<Axis> axis;
};

struct Message {
  /// The stage at the other end.
  int stage;
  int tag;
  int64_t bytes;
  int64_t offset;
  /// Whether each rank has its own run of the value, not the whole.
  bool sharded = false;
};
struct SendOp : Message {};
struct ReceiveOp : Message {
  /// Where the message may arrive early, to be copied from when it is due.
  std::optional<int64_t> landing;
};

struct Instruction {
  std::variant<KernelOp, CallOp, ScalarOp, CheckIndicesOp, CollectiveOp, WaitOp,
               SendOp, ReceiveOp, CopyOp, ExchangeRowsOp>
      op;
  std::string location;
};

/// The memory of one micro-batch, of which each slot has a copy.
struct Frame {
  int64_t offset = 0;
  int64_t bytes = 0;

  bool contains(int64_t place) const {
    return place >= offset && place < offset + bytes;
  }
  int64_t relocate(int64_t place, int64_t slot) const {
    return contains(place) ? place + slot * bytes : place;
  }
};

/// One row of a schedule: a section, as its instructions [begin, end).
struct ScheduleEntry {
  size_t begin = 0;
  size_t end = 0;
  int64_t microBatch = 0;
  int64_t slot = 0;
};

struct Function {
  std::vector<Tensor> inputs;
  std::vector<Output> outputs;
  bool wholeBatches = true;
  std::vector<Instruction> instructions;
  /// Without micro-batches, a single entry of all the instructions.
  std::vector<ScheduleEntry> schedule;
  /// How many of all replicas' micro-batches each takes. Empty if each takes
  /// its own.
  std::vector<int64_t> shares;
  Frame frame;
  int64_t slotCount = 1;
  /// Events are renumbered from 0, one for each collective or copy.
  size_t eventCount = 0;
};

struct Stage {
  int tensorParallelSize = 1;
  /// Of both memory spaces.
  int64_t arenaBytes = 0;
  /// How many of those, at the end, are host memory.
  int64_t hostBytes = 0;
  /// How many of the others, at their end, only `predict` uses.
  int64_t predictBytes = 0;
  std::vector<StateTensor> state;
  std::vector<ConstantBlock> constants;
  std::map<std::string, Function> functions;
};

/// How the rows of a file that are shorter than an input are filled.
struct InputPadding {
  double value = 0;
  /// The input whose length each row must share, if any.
  std::string like;
  /// Whether it only tells which places of that input are no padding.
  bool isMask = false;
};

/// Where a rank stands in the job.
struct Place {
  int replica = 0;
  int stage = 0;
  /// On the split axis.
  int position = 0;
};

/// The bytes of a rank's message that pass between it and one other rank.
struct MessagePiece {
  int rank;
  /// From the start of the message.
  int64_t offset;
  int64_t bytes;
};

struct Program {
  int replicas = 1;
  /// How many replicas divide the experts.
  int expertDevices = 1;
  /// How many replicas take the same rows, and divide their sequences.
  int contextDevices = 1;
  int64_t batchSize = 0;
  std::string cpu;
  std::vector<std::string> cpuFeatures;
  std::vector<double> learningRates;
  /// One for each of those.
  std::vector<RateTable> rateTables;
  Reporting reporting;
  std::vector<Stage> stages;
  /// For each rank, the launcher's number of its process. Empty if they are the
  /// same.
  std::vector<int> placement;
  /// By the name of the input.
  std::map<std::string, InputPadding> padding;
  /// What a checkpoint's names may have, or lack, in front of the model's.
  std::string basePrefix;
  /// Whether a GPU must have room for `predict`. A CPU's pages cost nothing
  /// until they are touched.
  bool predicts = true;

  int ranks() const { return rankAt({replicas, 0, 0}); }
  /// Into how many runs of rows a batch is divided.
  int batchShards() const { return replicas / contextDevices; }
  int batchShardOf(Place place) const { return place.replica / contextDevices; }
  int rankAt(Place place) const;
  Place placeOf(int rank) const;
  /// The ranks that differ from `place` only along that axis, in its order.
  std::vector<int> ranksAlong(Axis axis, Place place) const;
  /// What the rank at `place` sends or receives, in the other ranks' order.
  std::vector<MessagePiece> piecesOf(const SendOp &send, Place place) const;
  std::vector<MessagePiece> piecesOf(const ReceiveOp &receive,
                                     Place place) const;

  /// What any stage's function of that name reads, each name once.
  std::vector<Tensor> inputsOf(const std::string &function) const;
};

/// The symbols of a generated object.
struct ProgramImage {
  const char *manifest;
  const EplKernel *kernels;
  const unsigned char *constants;
};

/// Throws std::runtime_error if the manifest breaks the contract.
Program parseProgram(const ProgramImage &image);

} // namespace epl::runtime

#endif // EPL_RUNTIME_PROGRAM_H
