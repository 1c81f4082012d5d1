// Reads PTX as LLVM writes it, and gives a kernel's operands their registers.

#include "Ptx.h"

#include <algorithm>
#include <cstring>

namespace emulator::ptx {
namespace {

constexpr std::string_view blanks = " \t\n";

std::vector<std::string> split(std::string_view text,
                               std::string_view separators) {
  std::vector<std::string> words;
  for (size_t at = 0;
       (at = text.find_first_not_of(separators, at)) < text.size();) {
    size_t end = std::min(text.find_first_of(separators, at), text.size());
    words.emplace_back(text.substr(at, end - at));
    at = end;
  }
  return words;
}

std::string withoutComments(std::string_view text) {
  std::string plain;
  for (const std::string &line : split(text, "\n"))
    plain += line.substr(0, line.find("//")) + "\n";
  return plain;
}

/// Such as `.shared .align 4 .b8 name[64]`, perhaps with `= {1, 2}`.
Variable parseVariable(std::string_view text) {
  static const std::map<std::string, Space> spaces{{".shared", Space::Shared},
                                                   {".local", Space::Local},
                                                   {".param", Space::Param},
                                                   {".global", Space::Constant},
                                                   {".const", Space::Constant}};
  size_t equals = std::min(text.find('='), text.size());
  Variable variable{"", Space::Any, 0};
  size_t width = 0, count = 1;
  for (const std::string &word : split(text.substr(0, equals), " \t\n[]")) {
    if (spaces.contains(word) && variable.space == Space::Any)
      variable.space = spaces.at(word);
    else if (word[0] == '.' && std::isdigit(word.back()) != 0)
      width = std::stoul(word.substr(word.find_first_of("123456789"))) / 8;
    else if (word[0] != '.' && std::isdigit(word[0]) == 0)
      variable.name = word;
    else if (!variable.name.empty())
      count = std::stoul(word);
  }
  require(variable.space != Space::Any && width > 0, "cannot read: ", text);
  variable.bytes = width * count;
  for (const std::string &word : split(text.substr(equals), "={}, \t\n")) {
    uint64_t value = std::stoull(word);
    for (size_t byte = 0; byte < width; ++byte)
      variable.contents.push_back(static_cast<std::byte>(value >> 8 * byte));
  }
  // Only constants start with a value that a kernel may count on.
  variable.contents.resize(variable.bytes, variable.space == Space::Constant
                                               ? std::byte{0}
                                               : std::byte{0xff});
  return variable;
}

Statement parseInstruction(std::string_view text) {
  std::vector<std::string> words = split(text, " \t\n,[]{}|");
  Statement statement;
  auto word = words.begin();
  if (word->starts_with('@'))
    statement.guard = word++->substr(1);
  statement.opcode = *word++;
  statement.operands.assign(word, words.end());
  statement.startsWithList = text.find('{') < text.find(',');
  return statement;
}

class Parser {
public:
  explicit Parser(std::string_view source)
      : storage(withoutComments(source)), text(storage) {}

  Module parse() && {
    while (skipBlanks()) {
      std::string_view line = text.substr(0, text.find('\n'));
      if (line.starts_with(".target"))
        code.arch = std::stoi(std::string(line.substr(line.find("sm_") + 3)));
      if (line.starts_with(".target") || line.starts_with(".version") ||
          line.starts_with(".address_size"))
        takeUntil('\n');
      else if (line.find(".entry") != std::string_view::npos)
        parseEntry();
      else
        code.variables.push_back(parseVariable(takeUntil(';')));
    }
    return std::move(code);
  }

private:
  bool skipBlanks() {
    text.remove_prefix(std::min(text.find_first_not_of(blanks), text.size()));
    return !text.empty();
  }

  std::string_view takeUntil(char end) {
    std::string_view taken = text.substr(0, text.find(end));
    require(taken.size() < text.size(), "the PTX lacks a '", end, "'");
    text.remove_prefix(taken.size() + 1);
    return taken;
  }

  void parseEntry() {
    Entry &entry = code.entries[split(takeUntil('('), blanks).back()];
    for (const std::string &parameter : split(takeUntil(')'), ","))
      if (parameter.find(".param") != std::string::npos)
        entry.parameters.push_back(parseVariable(parameter));
    std::vector<std::string> limits = split(takeUntil('{'), " \t\n,");
    if (auto limit = std::ranges::find(limits, ".maxntid");
        limit != limits.end())
      entry.maxThreads = std::stoul(limit[1]);

    for (int depth = 1; depth > 0;) {
      require(skipBlanks(), "a kernel has no end");
      if (text[0] == '{' || text[0] == '}') {
        depth += text[0] == '{' ? 1 : -1;
        text.remove_prefix(1);
      } else if (text[0] == '$') {
        entry.statements.push_back({std::string(takeUntil(':'))});
      } else if (text.starts_with(".reg") || text.starts_with(".pragma")) {
        takeUntil(';');
      } else if (text[0] == '.') {
        entry.variables.push_back(parseVariable(takeUntil(';')));
      } else {
        entry.statements.push_back(parseInstruction(takeUntil(';')));
      }
    }
  }

  std::string storage;
  std::string_view text;
  Module code;
};

class Decoder {
public:
  Decoder(const Module &code, const std::string &name)
      : code(code), entry(code.entries.at(name)),
        kernel{name, entry.maxThreads} {}

  Kernel decode() && {
    for (const Variable &parameter : entry.parameters)
      kernel.parameters.emplace_back(place(parameter) % windowBytes,
                                     parameter.bytes);
    int64_t count = 0;
    for (const Statement &statement : entry.statements) {
      if (statement.label.empty())
        ++count;
      else
        labels[statement.label] = count;
    }
    for (const Statement &statement : entry.statements)
      if (statement.label.empty())
        kernel.instructions.push_back(decode(statement));
    require(spaceOf(Space::Shared).size() <= 48 << 10, kernel.name,
            " has more than 48 KiB of static shared memory");
    require(spaceOf(Space::Param).size() <= 4096, kernel.name,
            " has more than 4 KiB of parameters");
    return std::move(kernel);
  }

private:
  std::vector<std::byte> &spaceOf(Space space) {
    return kernel.spaces[static_cast<size_t>(space)];
  }

  uint64_t place(const Variable &variable) {
    std::vector<std::byte> &space = spaceOf(variable.space);
    size_t alignment = variable.space == Space::Param ? 8 : 32;
    space.resize((space.size() + alignment - 1) / alignment * alignment);
    uint64_t address =
        static_cast<uint64_t>(variable.space) * windowBytes + space.size();
    space.insert(space.end(), variable.contents.begin(),
                 variable.contents.end());
    addConstant(variable.name, address);
    return address;
  }

  void addConstant(const std::string &name, uint64_t value) {
    kernel.constants.emplace_back(registers[name] = kernel.registerCount++,
                                  value);
  }

  uint32_t registerOf(const std::string &name) {
    if (auto known = registers.find(name); known != registers.end())
      return known->second;
    if (name.starts_with("0f") || name.starts_with("0d") ||
        name.starts_with("0F") || name.starts_with("0D"))
      addConstant(name, std::stoull(name.substr(2), nullptr, 16));
    else if (name[0] == '-' || std::isdigit(name[0]) != 0)
      addConstant(name, std::stoull(name, nullptr, 0));
    for (const auto *variables : {&entry.variables, &code.variables})
      for (const Variable &variable : *variables)
        if (variable.name == name)
          place(variable);
    require(name.find('.') == std::string::npos, name, " is not emulated");
    auto [found, isNew] = registers.try_emplace(name, kernel.registerCount);
    kernel.registerCount += isNew ? 1 : 0;
    return found->second;
  }

  Instruction decode(const Statement &statement) {
    Instruction instruction;
    if (!statement.guard.empty()) {
      instruction.guardIsNegated = statement.guard[0] == '!';
      instruction.guard = registerOf(
          statement.guard.substr(instruction.guardIsNegated ? 1 : 0));
    }
    for (const std::string &operand : statement.operands) {
      size_t plus = operand.find('+');
      if (plus != std::string::npos)
        instruction.offset = std::stoll(operand.substr(plus + 1));
      if (auto label = labels.find(operand); label != labels.end())
        instruction.offset =
            label->second - std::ssize(kernel.instructions) - 1;
      else
        instruction.operands.at(instruction.count++) =
            registerOf(operand.substr(0, plus));
    }
    chooseHandler(instruction, statement);
    return instruction;
  }

  const Module &code;
  const Entry &entry;
  Kernel kernel;
  std::map<std::string, int64_t> labels;
  std::map<std::string, uint32_t> registers{{"%tid.x", ThreadId},
                                            {"%ctaid.x", BlockId}};
};

} // namespace

Module parse(std::string_view text) { return Parser(text).parse(); }

Kernel decodeKernel(const Module &code, const std::string &name) {
  return Decoder(code, name).decode();
}

std::vector<std::byte> Kernel::pack(void *const *arguments) const {
  std::vector<std::byte> values = spaces[static_cast<size_t>(Space::Param)];
  for (auto [offset, bytes] : parameters)
    std::memcpy(&values[offset], *arguments++, bytes);
  return values;
}

} // namespace emulator::ptx
