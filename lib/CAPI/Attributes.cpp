// Types and attributes, for C.

#include "Handles.h"
#include "epl/Dialect/EPL/Ops.h"

#include "mlir/AsmParser/AsmParser.h"
#include "mlir/IR/Builders.h"
#include "llvm/ADT/StringSwitch.h"

using namespace mlir;
using namespace epl;
using namespace epl::capi;

EplType eplTypeParse(EplModule module, EplText text) {
  Type type = parseType(unwrap(text), &module->context);
  return static_cast<EplType>(type.getAsOpaquePointer());
}

EplAttribute eplAttributeParse(EplModule module, EplText text) {
  return wrap(parseAttribute(unwrap(text), &module->context));
}

EplAttribute eplAttributeF64(EplModule module, double value) {
  return wrap(Builder(&module->context).getF64FloatAttr(value));
}

EplAttribute eplAttributeString(EplModule module, EplText text) {
  return wrap(StringAttr::get(&module->context, unwrap(text)));
}

EplAttribute eplAttributeSymbol(EplModule module, EplText name) {
  return wrap(FlatSymbolRefAttr::get(&module->context, unwrap(name)));
}

template <typename Enum>
static std::optional<int32_t> number(std::optional<Enum> value) {
  return value ? std::optional(static_cast<int32_t>(*value)) : std::nullopt;
}

EplAttribute eplAttributeEnum(EplModule module, EplText enumeration,
                              EplText word) {
  StringRef text = unwrap(word);
  std::optional<int32_t> found =
      llvm::StringSwitch<std::optional<int32_t>>(unwrap(enumeration))
          .Case("Algorithm", number(symbolizeAlgorithm(text)))
          .Case("Distribution", number(nn::symbolizeDistribution(text)))
          .Case("NormKind", number(nn::symbolizeNormKind(text)))
          .Case("PoolKind", number(nn::symbolizePoolKind(text)))
          .Case("Predicate", number(nn::symbolizePredicate(text)))
          .Case("Purpose", number(symbolizePurpose(text)))
          .Case("Reduction", number(nn::symbolizeReduction(text)))
          .Case("Role", number(symbolizeRole(text)))
          .Case("RunValue", number(symbolizeRunValue(text)))
          .Default(std::nullopt);
  if (!found)
    return module->fail("no enumeration '" + unwrap(enumeration) +
                        "' has a case '" + text + "'");
  return wrap(Builder(&module->context).getI32IntegerAttr(*found));
}

EplAttribute eplAttributeArray(EplModule module, const EplAttribute *elements,
                               size_t count) {
  SmallVector<Attribute> attributes;
  for (EplAttribute element : ArrayRef(elements, count))
    attributes.push_back(unwrap(element));
  return wrap(ArrayAttr::get(&module->context, attributes));
}

EplAttribute eplAttributeDictionary(EplModule module,
                                    const EplNamedAttribute *entries,
                                    size_t count) {
  NamedAttrList attributes;
  for (const EplNamedAttribute &entry : ArrayRef(entries, count)) {
    if (entry.name.size == 0)
      return module->fail("a dictionary's key is empty");
    attributes.set(unwrap(entry.name), unwrap(entry.value));
  }
  return wrap(attributes.getDictionary(&module->context));
}

EplAttribute eplAttributeDense(EplModule module, EplType type, EplText bytes) {
  auto tensor = dyn_cast<RankedTensorType>(unwrap(type));
  if (!tensor || !tensor.hasStaticShape() ||
      !tensor.getElementType().isIntOrFloat())
    return module->fail("a constant needs a tensor type with a static shape");
  size_t element = llvm::divideCeil(tensor.getElementTypeBitWidth(), 8);
  size_t whole = element * tensor.getNumElements();
  if (bytes.size != element && bytes.size != whole)
    return module->fail("the constant needs " + Twine(whole) + " bytes, not " +
                        Twine(bytes.size));
  ArrayRef<char> raw(bytes.data, bytes.size);
  // MLIR packs an i1 tensor's raw bytes into bits.
  if (tensor.getElementType().isInteger(1))
    return wrap(DenseElementsAttr::get(
        tensor, ArrayRef<bool>(SmallVector<bool>(raw.begin(), raw.end()))));
  return wrap(DenseElementsAttr::getFromRawBuffer(tensor, raw));
}
