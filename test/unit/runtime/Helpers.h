// Temporary folders, tensor files and expected failures.

#ifndef EPL_TEST_UNIT_RUNTIME_HELPERS_H
#define EPL_TEST_UNIT_RUNTIME_HELPERS_H

#include "Safetensors/Safetensors.h"

#include <gmock/gmock.h>

#include <filesystem>
#include <fstream>

namespace epl::runtime {

using testing::ElementsAre;
using testing::HasSubstr;

/// What `action` throws, or an empty string.
template <typename Action>
std::string errorOf(Action action) {
  try {
    action();
  } catch (const std::runtime_error &error) {
    return error.what();
  }
  return "";
}

inline std::string readText(const std::filesystem::path &path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

struct TestTensor : SafetensorsWriter::Entry {
  template <typename T>
  TestTensor(const std::string &name, ElementType type, const Shape &shape,
             const std::vector<T> &values)
      : Entry{name, type, shape} {
    auto view = std::as_bytes(std::span(values));
    bytes.assign(view.begin(), view.end());
  }

  std::vector<std::byte> bytes;
};

/// Each test runs in an empty folder, whose name a shell would stumble over.
class InFolder : public testing::Test {
protected:
  InFolder() {
    std::string name = testing::TempDir() + "epl test $a,b;'c\" XXXXXX";
    folder = mkdtemp(name.data());
    std::filesystem::current_path(folder);
  }
  ~InFolder() override {
    std::filesystem::current_path(previous);
    std::filesystem::remove_all(folder);
  }

  static std::string writeTensors(const std::string &path,
                                  const std::vector<TestTensor> &tensors) {
    SafetensorsWriter writer(path, {tensors.begin(), tensors.end()});
    for (size_t i = 0; i < tensors.size(); ++i)
      writer.write(i, 0, tensors[i].bytes);
    writer.commit();
    return path;
  }

  template <typename T>
  static std::vector<T> readTensor(const std::string &path,
                                   const std::string &name) {
    SafetensorsReader file(path);
    const StoredTensor *tensor = file.find(name);
    if (tensor == nullptr || !tensor->type)
      return {};
    std::vector<T> values(tensor->bytes / sizeof(T));
    file.read(*tensor, 0, elementCount(tensor->shape), *tensor->type,
              reinterpret_cast<std::byte *>(values.data()));
    return values;
  }

  std::filesystem::path previous = std::filesystem::current_path();
  std::filesystem::path folder;
};

} // namespace epl::runtime

#endif // EPL_TEST_UNIT_RUNTIME_HELPERS_H
