// Parses what the manifest says of files: starting values, and padding.

#include "Execution/ManifestParts.h"

namespace epl::runtime {

using nlohmann::json;

static StoredForm parseForm(const json &entry, const Shape &whole) {
  if (entry.is_string())
    return {StoredBlock{entry, whole}};
  StoredForm form;
  int64_t covered = 0;
  for (const json &each : entry) {
    const StoredBlock &block = form.emplace_back(
        StoredBlock{each.at("name"), each.at("shape"), each.at("strides"),
                    each.at("offset"), each.at("start"), each.at("size")});
    size_t rank = whole.size();
    bool isValid = rank > 0 && block.offset >= 0 && block.size.size() == rank &&
                   block.start.size() == rank && block.strides.size() == rank;
    int64_t last = block.offset;
    for (size_t i = 0; isValid && i < rank; ++i) {
      isValid = block.start[i] >= 0 && block.strides[i] >= 0 &&
                block.size[i] > 0 && block.start[i] + block.size[i] <= whole[i];
      last += (block.size[i] - 1) * block.strides[i];
    }
    if (!isValid || last >= elementCount(block.shape))
      fail("a block of ", quote(block.name), " lies outside its tensors");
    covered += elementCount(block.size);
  }
  if (covered != elementCount(whole))
    fail("blocks of ", covered, " elements cannot make a tensor of shape ",
         toString(whole));
  return form;
}

static void parseStart(const json &entry, StateTensor &tensor) {
  for (const json &form : optionalList(entry, "forms"))
    tensor.pretrained.forms.push_back(parseForm(form, tensor.wholeShape()));
  tensor.pretrained.isConverted = entry.value("converted", false);
  tensor.pretrained.isNew = entry.value("new", false);
  if (!tensor.initializer)
    return;
  Initializer &initializer = *tensor.initializer;
  initializer.lowest = entry.value("lowest", initializer.lowest);
  initializer.highest = entry.value("highest", initializer.highest);
  for (const json &fill : optionalList(entry, "fills"))
    initializer.fills.push_back(
        {fill.at("first"), fill.at("count"), fill.at("value")});
}

void parseFileRules(const json &manifest, Program &program) {
  for (const auto &[name, entry] : optionalList(manifest, "padding").items())
    program.padding[name] = {entry.at("value"), entry.value("like", ""),
                             entry.value("mask", false)};
  auto starts = manifest.find("starting_values");
  if (starts == manifest.end())
    return;
  program.basePrefix = starts->value("base_prefix", "");
  const json &tensors = optionalList(*starts, "tensors");
  for (Stage &stage : program.stages)
    for (StateTensor &tensor : stage.state)
      if (tensors.contains(tensor.name))
        parseStart(tensors[tensor.name], tensor);
}

} // namespace epl::runtime
