// What a checkpoint says of itself. See dialects/Proto/Checkpoint.proto.

#include "Checkpoint/Manifest.h"

#include "Checkpoint.pb.h"
#include "Support/Checksum.h"
#include "Support/Messages.h"

#include <algorithm>

namespace epl::runtime {
namespace {

using Entry = CheckpointManifest::Entry;

/// The field `crc32c`, with its tag.
constexpr size_t trailerBytes = 5;

void store(const Entry &entry, proto::Checkpoint::Tensor &stored) {
  const StateTensor &tensor = entry.tensor;
  stored.set_name(tensor.name);
  stored.set_role(static_cast<proto::Checkpoint::Role>(tensor.role));
  stored.set_dtype(nameOf(tensor.type));
  for (int64_t size : tensor.shape)
    stored.add_shape(size);
  if (tensor.shard) {
    stored.mutable_shard()->set_dim(tensor.shard->dim);
    stored.mutable_shard()->set_groups(tensor.shard->groups);
    stored.mutable_shard()->set_size(tensor.shard->size);
  }
  if (tensor.flatShard)
    stored.set_run(*tensor.flatShard);
  for (const CheckpointManifest::Part &part : entry.parts) {
    proto::Checkpoint::Part &added = *stored.add_parts();
    added.set_replica(part.place.replica);
    added.set_position(part.place.position);
    added.set_file(part.file);
    added.set_offset(part.offset);
  }
}

std::optional<Entry> load(const proto::Checkpoint::Tensor &stored,
                          size_t fileCount) {
  std::optional<ElementType> type = parseElementType(stored.dtype());
  if (!type)
    return std::nullopt;
  Entry entry{{{std::string(stored.name()), *type,
                Shape(stored.shape().begin(), stored.shape().end())},
               static_cast<StateTensor::Role>(stored.role())}};
  if (stored.has_shard()) {
    const proto::Checkpoint::Shard &shard = stored.shard();
    if (shard.dim() >= entry.tensor.shape.size() || shard.groups() < 1)
      return std::nullopt;
    entry.tensor.shard = {shard.dim(), shard.groups(), shard.size()};
  }
  if (stored.has_run())
    entry.tensor.flatShard = stored.run();
  for (const proto::Checkpoint::Part &part : stored.parts()) {
    if (part.file() >= fileCount)
      return std::nullopt;
    entry.parts.push_back(
        {{part.replica(), 0, part.position()}, part.file(), part.offset()});
  }
  return entry;
}

} // namespace

std::string CheckpointManifest::serialize() const {
  proto::Checkpoint stored;
  stored.set_version(leavesOutWeights ? version : 1);
  stored.set_step(point.step);
  stored.set_seed(point.seed);
  proto::Checkpoint::DataPosition &data = *stored.mutable_data();
  data.set_examples(point.examples);
  data.set_shuffled(point.isShuffled);
  data.set_epoch(point.position.epoch);
  data.set_taken(point.position.taken);
  for (const File &file : files) {
    proto::Checkpoint::File &added = *stored.add_files();
    added.set_rank(file.rank);
    added.set_bytes(file.bytes);
    added.set_crc32c(file.checksum);
  }
  for (const auto &[name, entry] : entries)
    store(entry, *stored.add_tensors());
  for (const auto &[name, value] : point.settings) {
    proto::Checkpoint::Setting &added = *stored.add_settings();
    added.set_name(name);
    added.set_value(value);
  }

  // Messages that are joined merge.
  std::string bytes = stored.SerializeAsString();
  proto::Checkpoint trailer;
  trailer.set_crc32c(crc32c(bytesOf(bytes)));
  return bytes + trailer.SerializeAsString();
}

std::optional<CheckpointManifest>
CheckpointManifest::parse(const std::string &bytes, const std::string &path) {
  proto::Checkpoint stored;
  if (bytes.size() <= trailerBytes || !stored.ParseFromString(bytes) ||
      !stored.has_crc32c() ||
      stored.crc32c() !=
          crc32c(bytesOf(bytes).first(bytes.size() - trailerBytes)))
    return std::nullopt;
  if (stored.version() > version)
    fail(quote(path), " has version ", stored.version(),
         " of the checkpoint format, and this executable reads up to ", version,
         "; compile the model with a later EPL");

  const proto::Checkpoint::DataPosition &data = stored.data();
  CheckpointManifest manifest{{stored.step(),
                               stored.seed(),
                               data.examples(),
                               data.shuffled(),
                               {data.epoch(), data.taken()}}};
  for (const proto::Checkpoint::Setting &setting : stored.settings())
    manifest.point.settings.emplace(setting.name(), setting.value());
  for (const proto::Checkpoint::File &file : stored.files())
    manifest.files.push_back({file.rank(), file.bytes(), file.crc32c()});
  for (const proto::Checkpoint::Tensor &tensor : stored.tensors()) {
    std::optional<Entry> entry = load(tensor, manifest.files.size());
    if (!entry)
      return std::nullopt;
    manifest.entries[entry->tensor.name] = *entry;
  }
  return manifest;
}

} // namespace epl::runtime
