// Building, verifying and printing a module of the nn and epl dialects, for C.
//
// A module owns all that is made through it. A function that fails returns null
// or false, and leaves the reason for `eplModuleTakeErrors`.

#ifndef EPL_CAPI_MODULE_H
#define EPL_CAPI_MODULE_H

#include "epl/CAPI/Support.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct EplOpaqueModule *EplModule;
typedef struct EplOpaqueBlock *EplBlock;
typedef struct EplOpaqueOperation *EplOperation;
typedef const struct EplOpaqueValue *EplValue;
typedef const struct EplOpaqueType *EplType;
typedef const struct EplOpaqueAttribute *EplAttribute;
typedef const struct EplOpaqueLocation *EplLocation;

typedef struct EplNamedAttribute {
  EplText name;
  EplAttribute value;
} EplNamedAttribute;

typedef struct EplOperationState {
  /// With its dialect, as in `nn.add`.
  EplText name;
  /// Null if unknown.
  EplLocation location;
  const EplValue *operands;
  size_t operandCount;
  const EplType *results;
  size_t resultCount;
  /// A dictionary, or null.
  EplAttribute attributes;
  /// Each region gets one empty block.
  size_t regionCount;
} EplOperationState;

EplModule eplModuleCreate(void);
void eplModuleDestroy(EplModule module);
EplBlock eplModuleBody(EplModule module);
bool eplModuleVerify(EplModule module);
/// Prints the module, with its locations.
void eplModulePrint(EplModule module, EplWriter writer);
/// Writes the errors since the last call, a line each, with their locations.
void eplModuleTakeErrors(EplModule module, EplWriter writer);

/// The version of the file format, for `epl.model`.
int eplFormatVersion(void);

EplLocation eplLocation(EplModule module, EplText file, unsigned line,
                        unsigned column);
EplType eplTypeParse(EplModule module, EplText text);

EplAttribute eplAttributeParse(EplModule module, EplText text);
EplAttribute eplAttributeF64(EplModule module, double value);
EplAttribute eplAttributeString(EplModule module, EplText text);
EplAttribute eplAttributeSymbol(EplModule module, EplText name);
/// A case of one of the dialects' enumerations, such as `Predicate` and `lt`.
EplAttribute eplAttributeEnum(EplModule module, EplText enumeration,
                              EplText word);
EplAttribute eplAttributeArray(EplModule module, const EplAttribute *elements,
                               size_t count);
EplAttribute eplAttributeDictionary(EplModule module,
                                    const EplNamedAttribute *entries,
                                    size_t count);
/// A tensor from the bytes of all its elements in row-major order, or of one
/// that fills it. An `i1` takes a byte.
EplAttribute eplAttributeDense(EplModule module, EplType type, EplText bytes);

/// Makes an operation at the end of the block. It is verified with the module.
EplOperation eplBlockAppend(EplModule module, EplBlock block,
                            const EplOperationState *state);
/// Null if the operation has no such result.
EplValue eplOperationResult(EplOperation operation, size_t index);
/// The block of a region; null if the operation has no such region.
EplBlock eplOperationBlock(EplOperation operation, size_t region);

#ifdef __cplusplus
}
#endif

#endif // EPL_CAPI_MODULE_H
