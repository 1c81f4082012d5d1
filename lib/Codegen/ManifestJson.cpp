// Writes a manifest's records as JSON.

#include "Manifest.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
namespace json = llvm::json;

namespace epl::codegen {
namespace {

struct Encoder {
  json::Object object;

  template <typename T>
  static json::Value encode(T &value) {
    if constexpr (std::is_arithmetic_v<T>) {
      return value;
    } else {
      Encoder encoder;
      value.fields(encoder);
      return std::move(encoder.object);
    }
  }
  static json::Value encode(std::string &text) { return json::fixUTF8(text); }
  static json::Value encode(schema::Verbatim &verbatim) {
    return llvm::cantFail(json::parse(verbatim.text));
  }
  template <typename T>
  static json::Value encode(std::optional<T> &value) {
    return value ? encode(*value) : nullptr;
  }
  template <typename T>
  static json::Value encode(std::vector<T> &values) {
    json::Array list;
    for (T &value : values)
      list.push_back(encode(value));
    return list;
  }
  template <typename T>
  static json::Value encode(std::map<std::string, T> &values) {
    json::Object entries;
    for (auto &[name, value] : values)
      entries[name] = encode(value);
    return entries;
  }

  void operator()(StringRef key, auto &value) { object[key] = encode(value); }

  void optional(StringRef key, auto &value) {
    if constexpr (requires { value.empty(); }) {
      if (value.empty())
        return;
    } else if constexpr (requires { !value; }) {
      if (!value)
        return;
    }
    (*this)(key, value);
  }

  void oneOf(StringRef key, schema::Action &action) {
    std::visit(
        [&](auto &record) {
          object[key] = StringRef(record.op);
          record.fields(*this);
        },
        action);
  }
};

} // namespace

json::Value toJson(Attribute attribute) {
  return llvm::TypeSwitch<Attribute, json::Value>(attribute)
      .Case([](BoolAttr flag) { return flag.getValue(); })
      .Case([](IntegerAttr integer) { return integer.getInt(); })
      .Case([](FloatAttr number) { return number.getValueAsDouble(); })
      .Case([](StringAttr text) { return text.str(); })
      .Case(
          [](DenseI64ArrayAttr list) { return json::Array(list.asArrayRef()); })
      .Case(
          [](DenseF64ArrayAttr list) { return json::Array(list.asArrayRef()); })
      .Case([](ArrayAttr list) {
        json::Array values;
        for (Attribute each : list)
          values.push_back(toJson(each));
        return values;
      })
      .Case([](DictionaryAttr entries) {
        json::Object object;
        for (NamedAttribute entry : entries)
          object[entry.getName().str()] = toJson(entry.getValue());
        return object;
      });
}

json::Value toJson(Manifest &manifest) {
  Encoder encoder;
  manifest.program.fields(encoder);
  if (manifest.modelAttributes)
    for (NamedAttribute entry : manifest.modelAttributes)
      encoder.object[entry.getName().str()] = toJson(entry.getValue());
  return std::move(encoder.object);
}

} // namespace epl::codegen
