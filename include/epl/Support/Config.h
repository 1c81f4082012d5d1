// The config keys: one table for the options, files, Python, --help and docs.

#ifndef EPL_SUPPORT_CONFIG_H
#define EPL_SUPPORT_CONFIG_H

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/StringRef.h"
#include "llvm/Support/Error.h"

#include <map>
#include <string>
#include <vector>

namespace epl {

struct ConfigKey {
  enum class Kind : uint8_t {
    Count,
    Integer,
    Number,
    Flag,
    Choice,
    Text,
    List
  };
  /// What becomes of a value other than the default.
  enum class Support : uint8_t { Honoured, Noticed };

  llvm::StringRef name;
  Kind kind;
  llvm::StringRef defaultValue;
  /// The words that the key takes; for a number, beside numbers.
  std::vector<llvm::StringRef> choices;
  Support support;
  llvm::StringRef help;
};

llvm::ArrayRef<ConfigKey> configKeys();

/// The value in its canonical spelling. An unknown key or value is an error
/// that suggests the nearest.
llvm::Expected<std::string> normalizeConfigValue(llvm::StringRef key,
                                                 llvm::StringRef value);

/// Values by key. Each source fills only the keys that are still open, so they
/// are added strongest first.
class Config {
public:
  llvm::Error add(llvm::StringRef key, llvm::StringRef value);
  /// Adds `key=value` words. `config=FILE` among them is read after the rest.
  llvm::Error addOptions(llvm::StringRef options);
  /// Adds a JSON object, with dotted keys or nested groups.
  llvm::Error addFile(llvm::StringRef path);
  /// Adds the variables EPL_<GROUP>_<NAME>.
  llvm::Error addEnvironment();

  /// Adds all that another has.
  void addAll(const Config &other) {
    values.insert(other.values.begin(), other.values.end());
  }

  /// The value, or the key's default.
  llvm::StringRef get(llvm::StringRef key) const;
  int64_t getInteger(llvm::StringRef key) const;
  double getNumber(llvm::StringRef key) const;
  std::vector<double> getList(llvm::StringRef key) const;
  std::vector<int64_t> getIntegers(llvm::StringRef key) const;
  bool getFlag(llvm::StringRef key) const { return get(key) == "true"; }

  const std::map<std::string, std::string, std::less<>> &given() const {
    return values;
  }

private:
  std::map<std::string, std::string, std::less<>> values;
};

/// "; did you mean 'x'?" for the candidate nearest to `word`.
std::string suggestNearest(llvm::StringRef word,
                           llvm::ArrayRef<llvm::StringRef> candidates);

} // namespace epl

#endif // EPL_SUPPORT_CONFIG_H
