// Which columns a job reads for a program's inputs, and how.

#include "Data/Requests.h"

#include "Support/Messages.h"

#include <algorithm>
#include <charconv>

namespace epl::runtime {
namespace {

/// Any command's inputs may be named, so that all commands take the same flags.
std::map<std::string, std::string>
valuesByInput(const Program &program, const char *flag, const char *form,
              const std::vector<std::string> &entries) {
  std::vector<std::string> known;
  for (const auto &[name, function] : program.stages.front().functions)
    for (const Tensor &input : program.inputsOf(name))
      if (std::ranges::count(known, input.name) == 0)
        known.push_back(input.name);
  std::map<std::string, std::string> values;
  for (const std::string &entry : entries) {
    size_t sign = entry.find('=');
    if (sign == std::string::npos || sign + 1 == entry.size())
      fail(flag, " takes INPUT=", form, ", not ", quote(entry));
    std::string input = entry.substr(0, sign);
    if (std::ranges::count(known, input) == 0)
      fail(flag, " names ", quote(input), ", but the model's inputs are ",
           quoteList(known));
    if (!values.emplace(input, entry.substr(sign + 1)).second)
      fail(flag, " names ", quote(input), " twice");
  }
  return values;
}

/// As NumPy spells it, or as this program does.
ElementType parseTokenType(const std::string &text) {
  std::string name = lowerCase(text);
  if (size_t at = name.find("int"); at != std::string::npos)
    name.replace(at, 3, at == 0 ? "i" : "");
  std::optional<ElementType> type = parseElementType(name);
  if (!type || (name[0] != 'i' && name[0] != 'u'))
    fail(
        "--tokens takes an integer type, such as uint16, uint32 or int64, not ",
        quote(text));
  return *type;
}

double parsePadding(const Tensor &input, const std::string &text) {
  double value = 0;
  double converted = 0;
  const char *end = text.data() + text.size();
  auto [stop, error] = std::from_chars(text.data(), end, value);
  if (error != std::errc() || stop != end ||
      convertElements(ElementType::F64, reinterpret_cast<std::byte *>(&value),
                      input.type, reinterpret_cast<std::byte *>(&converted), 1))
    fail("--pad takes a number of type ", nameOf(input.type), " for ",
         quote(input.name), ", not ", quote(text));
  return value;
}

} // namespace

std::vector<ColumnRequest>
requestColumns(const Program &program, const std::vector<Tensor> &inputs,
               const ColumnOptions &options,
               const std::vector<std::string> &kept) {
  auto names = valuesByInput(program, "--column", "NAME", options.names);
  auto tokens = valuesByInput(program, "--tokens", "TYPE", options.tokens);
  auto padding = valuesByInput(program, "--pad", "VALUE", options.padding);
  if (tokens.size() > 1)
    fail("--tokens takes one input; give others the same tokens with --column");

  std::vector<ColumnRequest> columns;
  for (const Tensor &input : inputs) {
    bool isRenamed = names.contains(input.name);
    ColumnRequest &column = columns.emplace_back(
        ColumnRequest{isRenamed ? names[input.name] : input.name,
                      ColumnType{input.type, Shape(input.shape.begin() + 1,
                                                   input.shape.end())}});
    if (tokens.contains(input.name))
      column.tokenType = parseTokenType(tokens[input.name]);
    if (auto found = program.padding.find(input.name);
        found != program.padding.end()) {
      const InputPadding &own = found->second;
      column.type->padding = own.value;
      if (auto like = std::ranges::find(inputs, own.like, &Tensor::name);
          like != inputs.end()) {
        column.asLongAs = like - inputs.begin();
        column.isMask = own.isMask && !isRenamed;
      }
    }
    if (padding.contains(input.name))
      column.type->padding = parsePadding(input, padding[input.name]);
  }
  for (const std::string &name : kept)
    columns.push_back({name});
  return columns;
}

} // namespace epl::runtime
