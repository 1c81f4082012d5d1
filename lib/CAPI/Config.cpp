// The table of config keys, for C.

#include "epl/CAPI/Config.h"

#include "Text.h"
#include "epl/Support/Config.h"

using namespace epl::capi;

size_t eplConfigKeyCount() { return epl::configKeys().size(); }

EplConfigKey eplConfigKey(size_t index) {
  const epl::ConfigKey &key = epl::configKeys()[index];
  return {wrap(key.name), wrap(key.defaultValue), wrap(key.help)};
}

bool eplConfigNormalize(EplText key, EplText value, EplWriter writer) {
  llvm::Expected<std::string> canonical =
      epl::normalizeConfigValue(unwrap(key), unwrap(value));
  if (!canonical) {
    write(writer, llvm::toString(canonical.takeError()));
    return false;
  }
  write(writer, *canonical);
  return true;
}
