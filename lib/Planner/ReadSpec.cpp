// Reads and checks a cluster spec, and fills in its presets.

#include "Cluster.h"
#include "Cluster.pb.h"
#include "epl/Support/Config.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/MemoryBuffer.h"

#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/text_format.h>

#include <cmath>

using namespace llvm;
using google::protobuf::FieldDescriptor;
using google::protobuf::Message;
using google::protobuf::TextFormat;

namespace epl {
namespace {

constexpr uint32_t currentVersion = 1;
constexpr uint64_t maxSpecBytes = 1 << 20, maxSpecDevices = 1 << 18;

// The SXM boards' data-sheet peaks, without sparsity. Efficiency, launch time
// and latencies are assumptions.
const std::map<StringRef, StringRef> gpus{
    {"a100",
     "name: 'A100 80GB' memory: 80e9 f32_flops: 19.5e12 f16_flops: 312e12 "
     "bf16_flops: 312e12 memory_bandwidth: 2039e9 host_bandwidth: 25e9"},
    {"a100-40",
     "name: 'A100 40GB' memory: 40e9 f32_flops: 19.5e12 f16_flops: 312e12 "
     "bf16_flops: 312e12 memory_bandwidth: 1555e9 host_bandwidth: 25e9"},
    {"h100",
     "name: 'H100' memory: 80e9 f32_flops: 67e12 f16_flops: 989e12 "
     "bf16_flops: 989e12 memory_bandwidth: 3350e9 host_bandwidth: 50e9"}};
constexpr StringLiteral gpuAssumptions =
    " efficiency: 0.7 launch_seconds: 4e-6";

/// Eight GPUs on NVLink, with an InfiniBand port for each.
const std::map<StringRef, StringRef> nodes{
    {"a100x8", "host { device { preset: 'a100' count: 8 } link { bandwidth: "
               "300e9 latency: 3e-6 } } "
               "network { bandwidth: 200e9 latency: 8e-6 }"},
    {"a100-40x8", "host { device { preset: 'a100-40' count: 8 } link { "
                  "bandwidth: 300e9 latency: 3e-6 } } "
                  "network { bandwidth: 200e9 latency: 8e-6 }"},
    {"h100x8", "host { device { preset: 'h100' count: 8 } link { bandwidth: "
               "450e9 latency: 3e-6 } } "
               "network { bandwidth: 400e9 latency: 8e-6 }"}};

template <typename Kind>
Kind parsePreset(const Twine &text) {
  Kind message;
  if (!TextFormat::ParseFromString(text.str(), &message))
    llvm_unreachable("a preset must parse");
  return message;
}

/// Where a message stands in the text. Presets stand nowhere.
struct Site {
  Site within(const Message &parent, StringRef name, int index = -1) const {
    const FieldDescriptor *field =
        parent.GetDescriptor()->FindFieldByName(name.str());
    int own = -1;
    if (tree)
      if (auto found = index < 0 ? tree->GetFieldLocation(field)
                                 : tree->GetFieldLocation(field, index);
          found.ok())
        own = found->name.start.line;
    return {tree && field->message_type() ? tree->GetTreeForNested(field, index)
                                          : nullptr,
            own < 0 ? line : own + 1,
            path.empty() ? name.str() : path + "." + name.str()};
  }

  const TextFormat::ParseInfoTree *tree;
  int line = 1;
  std::string path;
};

class SpecReader : google::protobuf::io::ErrorCollector {
public:
  explicit SpecReader(StringRef origin) : origin(origin) {}

  Expected<Cluster> read(StringRef text) {
    text.consume_front("\xEF\xBB\xBF");
    if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF"))
      return createStringError(origin +
                               ": the file is UTF-16; save it as UTF-8");
    source = text;
    TextFormat::ParseInfoTree tree;
    TextFormat::Parser parser;
    parser.RecordErrorsTo(this);
    parser.WriteLocationsTo(&tree);
    bool parses = parser.ParseFromString(text.str(), &spec);
    // A newer file's unknown fields would hide the cause.
    if (spec.version() > currentVersion)
      return createStringError(origin + ": this spec has version " +
                               Twine(spec.version()) +
                               ", and this EPL reads up to " +
                               Twine(currentVersion) + "; use a newer EPL");
    if (parses)
      resolve({&tree});
    if (!problem.empty())
      return createStringError(problem);
    return build();
  }

private:
  void RecordError(int line, int column, absl::string_view message) override {
    SmallVector<StringRef> lines;
    source.split(lines, '\n');
    StringRef shown =
        line >= 0 && std::cmp_less(line, lines.size()) ? lines[line] : "";
    // The field is the last name before the error, on a line that may hold
    // many.
    shown = shown.take_front(std::max(column, 0) + 24).take_back(72).trim();
    if (problem.empty())
      problem = (origin + ":" + Twine(line + 1) + ": " + StringRef(message) +
                 (shown.empty() ? "" : " In: ") + shown)
                    .str();
  }

  void complain(const Site &site, const Twine &what) {
    if (problem.empty())
      problem =
          (origin + ":" + Twine(site.line) + ": " + site.path + " " + what)
              .str();
  }

  /// No number may be negative or infinite, and only a time may be 0.
  void checkNumbers(const Message &message, const Site &site) {
    std::vector<const FieldDescriptor *> fields;
    message.GetReflection()->ListFields(message, &fields);
    for (const FieldDescriptor *field : fields) {
      double value = 1;
      if (field->type() == FieldDescriptor::TYPE_DOUBLE)
        value = message.GetReflection()->GetDouble(message, field);
      if (field->type() == FieldDescriptor::TYPE_UINT32)
        value = message.GetReflection()->GetUInt32(message, field);
      StringRef name = field->name();
      bool isTime = name == "latency" || name == "launch_seconds";
      constexpr double least = 1e-6, most = 1e18;
      if (std::isnan(value) || value < (isTime ? 0 : least) || value > most)
        complain(site.within(message, name), isTime
                                                 ? "must be from 0 to 1e18"
                                                 : "must be from 1e-6 to 1e18");
    }
  }

  void need(const Message &message, const Site &site,
            ArrayRef<StringRef> names) {
    for (StringRef name : names)
      if (!message.GetReflection()->HasField(
              message, message.GetDescriptor()->FindFieldByName(name.str())))
        complain(site, "lacks '" + name + "'");
  }

  void complainOfPreset(const Site &site, StringRef name,
                        const std::map<StringRef, StringRef> &known,
                        StringRef local) {
    SmallVector<StringRef> names(llvm::make_first_range(known));
    names.push_back(local);
    complain(site, "'" + name + "' is unknown" + suggestNearest(name, names));
  }

  /// Empty after a complaint.
  spec::Host thisMachine(const Site &site) {
    for (bool usesCache : {true, false}) {
      Expected<std::string> text = probeThisMachine(usesCache);
      if (!text) {
        complain(site, toString(text.takeError()));
        break;
      }
      spec::Cluster probed;
      SpecReader quiet("");
      TextFormat::Parser parser;
      parser.RecordErrorsTo(&quiet);
      if (parser.ParseFromString(*text, &probed) && probed.host_size() == 1 &&
          probed.host(0).device_size() == 1)
        return probed.host(0);
    }
    complain(site, "cannot be measured");
    return parsePreset<spec::Host>("device { cores: 1 }");
  }

  spec::Device presetOf(const spec::Device &device, const Site &site) {
    if (auto gpu = gpus.find(device.preset()); gpu != gpus.end())
      return parsePreset<spec::Device>(gpu->second + gpuAssumptions);
    if (device.preset() != "core") {
      complainOfPreset(site, device.preset(), gpus, "core");
      return {};
    }
    spec::Device core = thisMachine(site).device(0);
    std::vector<const FieldDescriptor *> fields;
    spec::Device::GetReflection()->ListFields(core, &fields);
    for (const FieldDescriptor *field : fields)
      if (field->type() == FieldDescriptor::TYPE_DOUBLE &&
          field->name() != "launch_seconds")
        spec::Device::GetReflection()->SetDouble(
            &core, field,
            spec::Device::GetReflection()->GetDouble(core, field) /
                core.cores());
    core.set_cores(1);
    return core;
  }

  void resolve(spec::Device &device, const Site &site) {
    checkNumbers(device, site);
    if (device.efficiency() > 1)
      complain(site.within(device, "efficiency"), "must be at most 1");
    if (device.has_preset()) {
      spec::Device whole = presetOf(device, site.within(device, "preset"));
      whole.MergeFrom(device);
      whole.clear_preset();
      device = whole;
    }
    need(device, site, {"memory", "f32_flops", "memory_bandwidth"});
  }

  void applyPreset(spec::Host &host, const Site &site) {
    spec::Host preset;
    if (auto node = nodes.find(host.preset()); node != nodes.end()) {
      auto cluster = parsePreset<spec::Cluster>(node->second);
      preset = cluster.host(0);
      if (!spec.has_network())
        *spec.mutable_network() = cluster.network();
    } else if (host.preset() == "local") {
      preset = thisMachine(site);
    } else {
      complainOfPreset(site, host.preset(), nodes, "local");
    }
    if (host.device().empty())
      *host.mutable_device() = preset.device();
    if (!host.has_link() && preset.has_link())
      *host.mutable_link() = preset.link();
    host.clear_preset();
  }

  void resolve(const Site &top) {
    checkNumbers(spec, top);
    double hosts = 0, devices = 0;
    for (int index = 0; index < spec.host_size(); ++index) {
      spec::Host &host = *spec.mutable_host(index);
      Site site = top.within(spec, "host", index);
      checkNumbers(host, site);
      if (host.has_preset())
        applyPreset(host, site.within(host, "preset"));
      if (host.device().empty())
        complain(site, "lacks a 'device' or a 'preset'");
      for (int number = 0; number < host.device_size(); ++number) {
        resolve(*host.mutable_device(number),
                site.within(host, "device", number));
        devices +=
            static_cast<double>(host.count()) * host.device(number).count();
      }
      if (devices > maxSpecDevices)
        complain(site,
                 "brings the devices to more than " + Twine(maxSpecDevices));
      if (host.has_link())
        checkLink(host.link(), site.within(host, "link"));
      hosts += host.count();
    }
    if (hosts == 0)
      complain({nullptr, 1, "the spec"}, "lacks a 'host'");
    if (spec.has_network())
      checkLink(spec.network(), top.within(spec, "network"));
    else if (hosts > 1)
      complain({nullptr, 1, "the spec"},
               "has several hosts, but lacks a 'network'");
  }

  void checkLink(const spec::Link &link, const Site &site) {
    checkNumbers(link, site);
    need(link, site, {"bandwidth"});
  }

  static Device deviceOf(const spec::Device &given, const spec::Host &host) {
    auto orElse = [](double value, double fallback) {
      return value > 0 ? value : fallback;
    };
    double bandwidth = given.memory_bandwidth() * given.efficiency();
    constexpr double pcie = 16e9, copiesThroughMemory = 3;
    Device device{
        .name = given.has_name() ? std::string(given.name()) : "device",
        .cores = given.cores(),
        .memory = static_cast<int64_t>(given.memory()),
        .f32Flops = given.f32_flops(),
        .f16Flops = orElse(given.f16_flops(), given.f32_flops()),
        .bf16Flops = orElse(given.bf16_flops(), given.f32_flops()),
        .efficiency = given.efficiency(),
        .convolutionFlops = given.convolution_flops(),
        .attentionFlops = given.attention_flops(),
        .vectorOps = orElse(given.vector_ops(), given.f32_flops() / 4),
        .memoryBandwidth = bandwidth,
        .hostBandwidth = orElse(given.host_bandwidth(),
                                given.has_cores() ? bandwidth / 2 : pcie),
        .launchSeconds = given.launch_seconds()};
    device.link = {orElse(host.link().bandwidth(),
                          given.has_cores()
                              ? bandwidth / given.cores() / copiesThroughMemory
                              : device.hostBandwidth),
                   host.link().latency()};
    device.scale(given.speed());
    return device;
  }

  Cluster build() {
    Cluster cluster;
    int64_t hosts = 0;
    for (const spec::Host &host : spec.host()) {
      std::vector<Device> own;
      for (const spec::Device &device : host.device())
        own.insert(own.end(), device.count(), deviceOf(device, host));
      for (uint32_t copy = 0; copy < host.count(); ++copy, ++hosts) {
        for (Device device : own) {
          device.host = hosts;
          device.network = {spec.network().bandwidth() /
                                static_cast<double>(own.size()),
                            spec.network().latency()};
          cluster.devices.push_back(std::move(device));
        }
      }
    }
    spec.set_version(currentVersion);
    TextFormat::Printer printer;
    printer.SetSingleLineMode(true);
    std::ignore = printer.PrintToString(spec, &cluster.spec);
    return cluster;
  }

  StringRef origin, source;
  spec::Cluster spec;
  std::string problem;
};

} // namespace

Expected<Cluster> loadCluster(StringRef spec) {
  if (spec.empty() || spec.equals_insensitive("local"))
    return SpecReader("this machine").read("host { preset: 'local' }");
  if (auto node = nodes.find(spec.lower()); node != nodes.end()) {
    Cluster cluster = cantFail(SpecReader(spec).read(node->second));
    cluster.isElastic = true;
    cluster.spec = node->first;
    return cluster;
  }
  if (spec.contains('{') && !sys::fs::exists(spec))
    return SpecReader("cluster.spec").read(spec);

  sys::fs::file_status status;
  if (!sys::fs::status(spec, status) &&
      (status.getSize() > maxSpecBytes ||
       status.type() == sys::fs::file_type::character_file))
    return createStringError(spec +
                             ": a cluster spec is a file of at most 1 MiB");
  auto file = MemoryBuffer::getFile(spec);
  if (!file)
    return createStringError(
        "cannot read cluster.spec '" + spec +
        "': " + file.getError().message() +
        "; the presets are a100x8, a100-40x8, h100x8 and local");
  return SpecReader(spec).read((*file)->getBuffer());
}

} // namespace epl
