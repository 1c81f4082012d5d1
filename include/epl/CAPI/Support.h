// What the parts of the C API share: text going in and coming out.

#ifndef EPL_CAPI_SUPPORT_H
#define EPL_CAPI_SUPPORT_H

#include <stdbool.h>
#include <stddef.h>

/// Bytes that the receiver does not own. They need not end in a zero.
typedef struct EplText {
  const char *data;
  size_t size;
} EplText;

/// Receives text, perhaps in several pieces, each valid only during the call.
typedef struct EplWriter {
  void (*write)(void *user, EplText text);
  void *user;
} EplWriter;

#endif // EPL_CAPI_SUPPORT_H
