// The module epl._core: the C API, with exceptions and Python's containers.

#include "epl/CAPI/Config.h"
#include "epl/CAPI/Module.h"

#include <nanobind/nanobind.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <memory>

namespace nb = nanobind;
using namespace nb::literals;

namespace {

EplText text(const std::string &string) {
  return {string.data(), string.size()};
}

std::string copy(EplText text) { return {text.data, text.size}; }

EplWriter appendTo(std::string &string) {
  return {[](void *user, EplText piece) {
            static_cast<std::string *>(user)->append(piece.data, piece.size);
          },
          &string};
}

using Owner = std::shared_ptr<EplOpaqueModule>;

/// A handle that keeps its module alive.
template <typename Raw>
struct Handle {
  Owner owner;
  Raw raw;
};

using Attribute = Handle<EplAttribute>;
using Block = Handle<EplBlock>;
using Location = Handle<EplLocation>;
using Type = Handle<EplType>;
using Value = Handle<EplValue>;
using Attributes = std::map<std::string, Attribute>;

class Module {
public:
  EplModule get() const { return owner.get(); }

  [[noreturn]] void raiseErrors() const {
    std::string errors;
    eplModuleTakeErrors(get(), appendTo(errors));
    errors.erase(errors.find_last_not_of('\n') + 1);
    throw nb::value_error(errors.c_str());
  }

  template <typename Raw>
  Handle<Raw> wrap(Raw raw) const {
    if (!raw)
      raiseErrors();
    return {owner, raw};
  }

  template <typename Raw>
  Raw unwrap(const Handle<Raw> &handle) const {
    if (handle.owner != owner)
      throw nb::value_error("the handle belongs to another module");
    return handle.raw;
  }

  template <typename Raw>
  std::vector<Raw> unwrap(const std::vector<Handle<Raw>> &handles) const {
    std::vector<Raw> raws;
    raws.reserve(handles.size());
    for (const Handle<Raw> &handle : handles)
      raws.push_back(unwrap(handle));
    return raws;
  }

  Attribute dictionary(const Attributes &attributes) const {
    std::vector<EplNamedAttribute> entries;
    for (const auto &[name, value] : attributes)
      entries.push_back({text(name), unwrap(value)});
    return wrap(eplAttributeDictionary(get(), entries.data(), entries.size()));
  }

  std::tuple<std::vector<Value>, std::vector<Block>>
  append(const Block &block, const std::string &name,
         const std::vector<Value> &operands, const std::vector<Type> &results,
         const Attributes &attributes, const std::optional<Location> &location,
         size_t regions) const {
    std::vector<EplValue> rawOperands = unwrap(operands);
    std::vector<EplType> rawResults = unwrap(results);
    EplOperationState state{.name = text(name),
                            .location = location ? unwrap(*location) : nullptr,
                            .operands = rawOperands.data(),
                            .operandCount = rawOperands.size(),
                            .results = rawResults.data(),
                            .resultCount = rawResults.size(),
                            .attributes = dictionary(attributes).raw,
                            .regionCount = regions};
    EplOperation made = wrap(eplBlockAppend(get(), unwrap(block), &state)).raw;
    std::vector<Value> values(results.size());
    for (size_t i = 0; i < values.size(); ++i)
      values[i] = wrap(eplOperationResult(made, i));
    std::vector<Block> blocks(regions);
    for (size_t i = 0; i < blocks.size(); ++i)
      blocks[i] = wrap(eplOperationBlock(made, i));
    return {values, blocks};
  }

private:
  Owner owner{eplModuleCreate(), eplModuleDestroy};
};

/// Binds a function that makes a handle from text.
template <typename Raw>
auto fromText(Raw (*make)(EplModule, EplText)) {
  return [make](const Module &self, const std::string &string) {
    return self.wrap(make(self.get(), text(string)));
  };
}

void bindAttributes(nb::class_<Module> &module) {
  module.def("type", fromText(eplTypeParse))
      .def("attribute", fromText(eplAttributeParse))
      .def("string", fromText(eplAttributeString))
      .def("symbol", fromText(eplAttributeSymbol))
      .def("dictionary", &Module::dictionary)
      .def("f64",
           [](const Module &self, double value) {
             return self.wrap(eplAttributeF64(self.get(), value));
           })
      .def("enum",
           [](const Module &self, const std::string &enumeration,
              const std::string &word) {
             return self.wrap(
                 eplAttributeEnum(self.get(), text(enumeration), text(word)));
           })
      .def("array",
           [](const Module &self, const std::vector<Attribute> &elements) {
             std::vector<EplAttribute> raws = self.unwrap(elements);
             return self.wrap(
                 eplAttributeArray(self.get(), raws.data(), raws.size()));
           })
      .def("dense",
           [](const Module &self, const Type &type, const nb::bytes &bytes) {
             return self.wrap(eplAttributeDense(self.get(), self.unwrap(type),
                                                {bytes.c_str(), bytes.size()}));
           });
}

void bindOperations(nb::class_<Module> &module) {
  module.def(nb::init<>())
      .def("body",
           [](const Module &self) {
             return self.wrap(eplModuleBody(self.get()));
           })
      .def("location",
           [](const Module &self, const std::string &file, unsigned line,
              unsigned column) {
             return self.wrap(
                 eplLocation(self.get(), text(file), line, column));
           })
      .def("append", &Module::append, "block"_a, "name"_a, "operands"_a,
           "results"_a, "attributes"_a, "location"_a = nb::none(),
           "regions"_a = 0)
      .def("verify",
           [](const Module &self) {
             if (!eplModuleVerify(self.get()))
               self.raiseErrors();
           })
      .def("text", [](const Module &self) {
        std::string printed;
        eplModulePrint(self.get(), appendTo(printed));
        return printed;
      });
}

std::map<std::string, std::string> configDefaults() {
  std::map<std::string, std::string> defaults;
  for (size_t i = 0; i < eplConfigKeyCount(); ++i)
    defaults[copy(eplConfigKey(i).name)] = copy(eplConfigKey(i).defaultValue);
  return defaults;
}

std::string normalizeConfigValue(const std::string &key,
                                 const std::string &value) {
  std::string answer;
  if (!eplConfigNormalize(text(key), text(value), appendTo(answer)))
    throw nb::value_error(answer.c_str());
  return answer;
}

} // namespace

// NOLINTBEGIN(bugprone-unused-raii,performance-unnecessary-value-param)
NB_MODULE(_core, core) {
  nb::class_<Attribute>(core, "Attribute");
  nb::class_<Block>(core, "Block");
  nb::class_<Location>(core, "Location");
  nb::class_<Type>(core, "Type");
  nb::class_<Value>(core, "Value");
  nb::class_<Module> module(core, "Module");
  bindAttributes(module);
  bindOperations(module);
  core.def("format_version", eplFormatVersion);
  core.def("config_defaults", configDefaults);
  core.def("normalize_config_value", normalizeConfigValue);
}
// NOLINTEND(bugprone-unused-raii,performance-unnecessary-value-param)
