// The table of config keys, for C.

#ifndef EPL_CAPI_CONFIG_H
#define EPL_CAPI_CONFIG_H

#include "epl/CAPI/Support.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct EplConfigKey {
  EplText name;
  EplText defaultValue;
  EplText help;
} EplConfigKey;

size_t eplConfigKeyCount(void);

/// Takes an index below the count. The texts last as long as the program.
EplConfigKey eplConfigKey(size_t index);

/// Writes the value's canonical spelling. For an unknown key or value, writes
/// an error that suggests the nearest, and returns false.
bool eplConfigNormalize(EplText key, EplText value, EplWriter writer);

#ifdef __cplusplus
}
#endif

#endif // EPL_CAPI_CONFIG_H
