// The manifest's records and keys, which the compiler writes and the runtime
// reads. docs/program-format.md gives their meaning.
//
// Each record lists its fields to a visitor. `f.optional` marks a field that is
// left out while it is empty or zero.

#ifndef EPL_SUPPORT_MANIFESTSCHEMA_H
#define EPL_SUPPORT_MANIFESTSCHEMA_H

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace epl::schema {

using Integers = std::vector<int64_t>;

/// JSON text that has no schema here.
struct Verbatim {
  std::string text;
};

struct Span {
  int64_t offset = 0, bytes = 0;
  void fields(auto &f) {
    f("offset", offset);
    f("bytes", bytes);
  }
};

struct Tensor {
  std::string dtype;
  Integers shape;
  int64_t offset = 0;
  void fields(auto &f) {
    f("dtype", dtype);
    f("shape", shape);
    f("offset", offset);
  }
};

struct View : Tensor {
  Integers strides;
  void fields(auto &f) {
    Tensor::fields(f);
    f.optional("strides", strides);
  }
};

struct Port : Tensor {
  std::string name;
  bool perExample = false;
  void fields(auto &f) {
    Tensor::fields(f);
    f("name", name);
    f.optional("per_example", perExample);
  }
};

struct Init {
  std::string kind;
  double a = 0, b = 0;
  void fields(auto &f) {
    f("kind", kind);
    f("a", a);
    f.optional("b", b);
  }
};

struct Shard {
  int64_t dim = 0, groups = 0, size = 0;
  void fields(auto &f) {
    f("dim", dim);
    f("groups", groups);
    f("size", size);
  }
};

struct State : Tensor {
  std::string name, role;
  std::vector<std::string> aliases;
  std::optional<Init> init;
  std::optional<Shard> shard;
  std::optional<int64_t> run;
  bool byExpert = false;
  void fields(auto &f) {
    Tensor::fields(f);
    f("name", name);
    f("role", role);
    f.optional("aliases", aliases);
    f.optional("init", init);
    f.optional("shard", shard);
    f.optional("run", run);
    f.optional("by_expert", byExpert);
  }
};

/// Fills `bytes` at `offset` from `source`.
struct Move : Span {
  int64_t source = 0;
  void fields(auto &f) {
    Span::fields(f);
    f("source", source);
  }
};

struct Kernel {
  static constexpr std::string_view op = "kernel";
  int64_t index = 0, tasks = 0, bytes = 0;
  Integers buffers, sizes;
  bool host = false;
  void fields(auto &f) {
    f("index", index);
    f("tasks", tasks);
    f("buffers", buffers);
    f.optional("sizes", sizes);
    f.optional("bytes", bytes);
    f.optional("host", host);
  }
};

struct Call {
  static constexpr std::string_view op = "call";
  std::string routine;
  std::vector<View> inputs, outputs;
  Verbatim attributes{"{}"};
  std::optional<Span> workspace;
  void fields(auto &f) {
    f("routine", routine);
    f("inputs", inputs);
    f("outputs", outputs);
    f.optional("attributes", attributes);
    f.optional("workspace", workspace);
  }
};

struct Scalar {
  static constexpr std::string_view op = "scalar";
  std::string kind;
  int64_t index = 0, offset = 0;
  void fields(auto &f) {
    f("kind", kind);
    f.optional("index", index);
    f("offset", offset);
  }
};

struct Elements {
  std::string dtype;
  int64_t count = 0, offset = 0;
  void fields(auto &f) {
    f("dtype", dtype);
    f("count", count);
    f("offset", offset);
  }
};

struct CheckIndices : Elements {
  static constexpr std::string_view op = "check_indices";
  int64_t limit = 0;
  std::string what;
  void fields(auto &f) {
    Elements::fields(f);
    f("limit", limit);
    f("what", what);
  }
};

template <typename Payload>
struct Collective : Payload {
  int64_t event = 0;
  std::string axis;
  void fields(auto &f) {
    Payload::fields(f);
    f("event", event);
    f("axis", axis);
  }
};

struct AllReduce : Collective<Elements> {
  static constexpr std::string_view op = "all_reduce";
  std::string reduction;
  void fields(auto &f) {
    Collective::fields(f);
    f("reduction", reduction);
  }
};

struct ReduceScatter : Collective<Elements> {
  static constexpr std::string_view op = "reduce_scatter";
  int64_t source = 0;
  void fields(auto &f) {
    Collective::fields(f);
    f("source", source);
  }
};

struct AllGather : Collective<Move> {
  static constexpr std::string_view op = "all_gather";
};

struct AllToAll : Collective<Move> {
  static constexpr std::string_view op = "all_to_all";
};

struct ExchangeRows : Move {
  static constexpr std::string_view op = "exchange_rows";
  int64_t rowBytes = 0, counts = 0, groups = 0;
  bool back = false, known = false;
  void fields(auto &f) {
    Move::fields(f);
    f("row_bytes", rowBytes);
    f("counts", counts);
    f("groups", groups);
    f("back", back);
    f("known", known);
  }
};

struct Copy : Move {
  static constexpr std::string_view op = "copy";
  int64_t event = 0;
  void fields(auto &f) {
    Move::fields(f);
    f("event", event);
  }
};

struct Wait {
  static constexpr std::string_view op = "wait";
  int64_t event = 0;
  void fields(auto &f) { f("event", event); }
};

struct Message : Span {
  int64_t stage = 0, tag = 0;
  bool sharded = false;
  void fields(auto &f) {
    Span::fields(f);
    f("stage", stage);
    f("tag", tag);
    f.optional("sharded", sharded);
  }
};

struct Send : Message {
  static constexpr std::string_view op = "send";
};

struct Receive : Message {
  static constexpr std::string_view op = "receive";
  std::optional<int64_t> landing;
  void fields(auto &f) {
    Message::fields(f);
    f.optional("landing", landing);
  }
};

struct Section {
  static constexpr std::string_view op = "section";
  void fields(auto &) {}
};

using Action = std::variant<Kernel, Call, Scalar, CheckIndices, AllReduce,
                            ReduceScatter, AllGather, AllToAll, ExchangeRows,
                            Copy, Wait, Send, Receive, Section>;

struct Instruction {
  Action action;
  bool lastOnly = false;
  std::string location;
  void fields(auto &f) {
    f.oneOf("op", action);
    f.optional("last_only", lastOnly);
    f.optional("location", location);
  }
};

struct Function {
  std::vector<Port> inputs, outputs;
  bool wholeBatches = true;
  std::vector<Instruction> instructions;
  std::optional<Integers> schedule;
  std::optional<Span> frame;
  Integers shares;
  void fields(auto &f) {
    f.optional("inputs", inputs);
    f.optional("outputs", outputs);
    f("whole_batches", wholeBatches);
    f("instructions", instructions);
    f.optional("schedule", schedule);
    f.optional("frame", frame);
    f.optional("shares", shares);
  }
};

struct Stage {
  int64_t width = 1, arenaBytes = 0, hostBytes = 0, predictBytes = 0;
  std::vector<State> state;
  std::vector<Move> constants;
  std::map<std::string, Function> functions;
  void fields(auto &f) {
    f("width", width);
    f("arena_bytes", arenaBytes);
    f.optional("host_bytes", hostBytes);
    f.optional("predict_bytes", predictBytes);
    f.optional("state", state);
    f.optional("constants", constants);
    f("functions", functions);
  }
};

struct GpuKernel {
  std::string name;
  int64_t threads = 0;
  void fields(auto &f) {
    f("name", name);
    f("threads", threads);
  }
};

struct GpuImage {
  int64_t arch = 0, source = 0, bytes = 0;
  void fields(auto &f) {
    f("arch", arch);
    f("source", source);
    f("bytes", bytes);
  }
};

struct Gpu {
  std::vector<GpuKernel> kernels;
  std::vector<GpuImage> cubins;
  GpuImage ptx;
  bool tf32 = false;
  Integers visibleDevices;
  void fields(auto &f) {
    f("kernels", kernels);
    f("cubins", cubins);
    f("ptx", ptx);
    f("tf32", tf32);
    f("visible_devices", visibleDevices);
  }
};

/// The model's own attributes, such as its schedules, stand beside these keys.
struct Program {
  int64_t replicas = 1, batchSize = 0;
  std::optional<int64_t> expertDevices, contextDevices;
  std::string cpu;
  std::vector<std::string> cpuFeatures;
  std::vector<double> learningRates;
  Integers placement;
  std::vector<Stage> stages;
  std::optional<Gpu> gpu;
  void fields(auto &f) {
    f("replicas", replicas);
    f("batch_size", batchSize);
    f.optional("expert_devices", expertDevices);
    f.optional("context_devices", contextDevices);
    f.optional("cpu", cpu);
    f.optional("cpu_features", cpuFeatures);
    f.optional("learning_rates", learningRates);
    f.optional("placement", placement);
    f("stages", stages);
    f.optional("gpu", gpu);
  }
};

} // namespace epl::schema

#endif // EPL_SUPPORT_MANIFESTSCHEMA_H
