// Reads and checks config values from options, files and the environment.

#include "epl/Support/Config.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/Format.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/JSON.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/StringSaver.h"

#include <cmath>

using namespace llvm;

namespace epl {

static Error inContext(const Twine &context, Error error) {
  if (!error)
    return Error::success();
  return createStringError(context + ": " + toString(std::move(error)));
}

std::string suggestNearest(StringRef word, ArrayRef<StringRef> candidates) {
  // Leaving out the group is as near as a slip of one letter.
  auto distance = [&](StringRef candidate) {
    return std::min(
        word.edit_distance_insensitive(candidate),
        1 + word.edit_distance_insensitive(candidate.split('.').second));
  };
  const auto *nearest = llvm::min_element(
      candidates, [&](auto a, auto b) { return distance(a) < distance(b); });
  return ("; did you mean '" + *nearest + "'?").str();
}

static const ConfigKey *findKey(StringRef name) {
  const auto *key = llvm::find_if(
      configKeys(), [&](const ConfigKey &each) { return each.name == name; });
  return key == configKeys().end() ? nullptr : key;
}

/// "3,1", or as JSON and Python write a list.
static std::optional<std::vector<double>> parseList(StringRef text) {
  constexpr double most = 1e15;
  std::vector<double> numbers;
  text = text.trim("[]() ");
  if (text.empty())
    return numbers;
  for (StringRef word : split(text, ','))
    if (!to_float(word.trim(), numbers.emplace_back()) ||
        std::isnan(numbers.back()) || numbers.back() < 0 ||
        numbers.back() > most)
      return std::nullopt;
  return numbers;
}

static std::optional<std::string> normalize(const ConfigKey &key,
                                            StringRef value) {
  for (StringRef choice : key.choices)
    if (value.equals_insensitive(choice))
      return choice.str();
  int64_t integer = 0;
  double number = 0;
  switch (key.kind) {
  case ConfigKey::Kind::Count:
  case ConfigKey::Kind::Integer:
    if (to_integer(value, integer, 10) &&
        integer >= (key.kind == ConfigKey::Kind::Count ? 1 : 0))
      return std::to_string(integer);
    break;
  case ConfigKey::Kind::Number:
    if (to_float(value, number) && number > 0 && std::isfinite(number))
      return formatv("{0}", json::Value(number)).str();
    break;
  case ConfigKey::Kind::Flag:
    if (value.equals_insensitive("true") || value == "1")
      return "true";
    if (value.equals_insensitive("false") || value == "0")
      return "false";
    break;
  case ConfigKey::Kind::Text:
    return value.str();
  case ConfigKey::Kind::List:
    if (std::optional<std::vector<double>> numbers = parseList(value))
      return join(map_range(*numbers,
                            [](double each) {
                              std::string text;
                              raw_string_ostream(text) << format("%.15g", each);
                              return text;
                            }),
                  ",");
    break;
  case ConfigKey::Kind::Choice:
    break;
  }
  return std::nullopt;
}

static std::string describeValues(const ConfigKey &key) {
  using enum ConfigKey::Kind;
  std::vector<std::string> values;
  if (key.kind == Count || key.kind == Integer)
    values.emplace_back(key.kind == Count ? "a whole number from 1 up"
                                          : "a whole number from 0 up");
  else if (key.kind == Number)
    values.emplace_back("a number above 0");
  else if (key.kind == List)
    values.emplace_back("numbers from 0 up, with commas between them");
  else if (key.kind == Flag)
    values = {"true", "false"};
  for (StringRef choice : key.choices)
    values.push_back(("'" + choice + "'").str());
  return join(values, " or ");
}

Expected<std::string> normalizeConfigValue(StringRef name, StringRef value) {
  const ConfigKey *key = findKey(name);
  if (!key)
    return createStringError(
        "unknown config key '" + name + "'" +
        suggestNearest(name, map_to_vector(configKeys(), [](auto &each) {
                         return each.name;
                       })));
  if (std::optional<std::string> normal = normalize(*key, value.trim()))
    return *normal;
  std::vector<StringRef> words = key->choices;
  llvm::erase(words, "");
  return createStringError(
      "'" + name + "' takes " + describeValues(*key) + ", not '" + value + "'" +
      (key->kind == ConfigKey::Kind::Choice ? suggestNearest(value, words)
                                            : ""));
}

Error Config::add(StringRef key, StringRef value) {
  Expected<std::string> normal = normalizeConfigValue(key, value);
  if (!normal)
    return normal.takeError();
  values.emplace(key, *normal);
  return Error::success();
}

Error Config::addOptions(StringRef options) {
  BumpPtrAllocator allocator;
  StringSaver saver(allocator);
  SmallVector<const char *> words;
  cl::TokenizeGNUCommandLine(options, saver, words);
  std::optional<StringRef> file;
  // Backwards, so that the last of a repeated option counts.
  for (StringRef word : llvm::reverse(words)) {
    auto [key, value] = word.split('=');
    const ConfigKey *known = findKey(key);
    if (!word.contains('=') && known) {
      if (known->kind != ConfigKey::Kind::Flag)
        return createStringError("'" + key + "' needs a value, as in " + key +
                                 "=VALUE");
      value = "true";
    }
    if (key == "config")
      file = file.value_or(value);
    else if (Error error = add(key, value))
      return error;
  }
  return file ? addFile(*file) : Error::success();
}

static Error addJson(Config &config, const std::string &key,
                     const json::Value &value) {
  if (const json::Object *group = value.getAsObject()) {
    std::map<std::string, const json::Value *> sorted;
    for (const auto &[name, member] : *group)
      sorted[key.empty() ? name.str() : key + "." + name.str()] = &member;
    for (const auto &[name, member] : sorted)
      if (Error error = addJson(config, name, *member))
        return error;
    return Error::success();
  }
  if (std::optional<StringRef> text = value.getAsString())
    return config.add(key, *text);
  return config.add(key, formatv("{0}", value).str());
}

Error Config::addFile(StringRef path) {
  auto file = MemoryBuffer::getFile(path);
  if (!file)
    return createStringError("cannot read the config file '" + path +
                             "': " + file.getError().message());
  StringRef text = (*file)->getBuffer();
  text.consume_front("\xEF\xBB\xBF");
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF"))
    return createStringError(path + ": the file is UTF-16; save it as UTF-8");
  // The parser recurses, and a config has two levels.
  constexpr size_t maxBrackets = 256;
  if (text.count('{') + text.count('[') > maxBrackets)
    return createStringError(path + ": too many brackets for a config");
  Expected<json::Value> parsed = json::parse(text);
  if (!parsed)
    return inContext(path + ": invalid JSON", parsed.takeError());
  if (!parsed->getAsObject())
    return createStringError(path + ": expected a JSON object of config keys");
  return inContext(path, addJson(*this, "", *parsed));
}

Error Config::addEnvironment() {
  for (const ConfigKey &key : configKeys()) {
    std::string variable = "EPL_" + key.name.upper();
    llvm::replace(variable, '.', '_');
    if (const char *value = std::getenv(variable.c_str()))
      if (Error error = add(key.name, value))
        return inContext(variable, std::move(error));
  }
  return Error::success();
}

StringRef Config::get(StringRef key) const {
  auto given = values.find(key);
  if (given == values.end())
    return findKey(key)->defaultValue;
  return given->second;
}

std::vector<double> Config::getList(StringRef key) const {
  return parseList(get(key)).value_or(std::vector<double>());
}

std::vector<int64_t> Config::getIntegers(StringRef key) const {
  std::vector<double> numbers = getList(key);
  return {numbers.begin(), numbers.end()};
}

double Config::getNumber(StringRef key) const {
  double value = 0;
  return to_float(get(key), value) ? value : 0;
}

int64_t Config::getInteger(StringRef key) const {
  int64_t value = 0;
  return to_integer(get(key), value, 10) ? value : 0;
}

} // namespace epl
