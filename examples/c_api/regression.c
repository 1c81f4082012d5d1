// Prints a linear regression as a model for epl-opt, through the C API.

#include <epl/CAPI/Module.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static EplModule module;

static EplText text(const char *string) {
  return (EplText){string, strlen(string)};
}

static void print(void *stream, EplText piece) {
  fwrite(piece.data, 1, piece.size, stream);
}

static void check(bool succeeded) {
  if (succeeded)
    return;
  eplModuleTakeErrors(module, (EplWriter){print, stderr});
  exit(EXIT_FAILURE);
}

static EplAttribute parse(const char *attribute) {
  EplAttribute parsed = eplAttributeParse(module, text(attribute));
  check(parsed != NULL);
  return parsed;
}

/// A dictionary whose first entry is a case of an enumeration.
static EplAttribute withCase(const char *name, const char *enumeration,
                             const char *word, const char *otherName,
                             const char *other) {
  EplNamedAttribute entries[2] = {
      {text(name), eplAttributeEnum(module, text(enumeration), text(word))}};
  check(entries[0].value != NULL);
  if (other)
    entries[1] = (EplNamedAttribute){text(otherName), parse(other)};
  return eplAttributeDictionary(module, entries, other ? 2 : 1);
}

static EplOperation append(EplBlock block, EplOperationState state) {
  EplOperation operation = eplBlockAppend(module, block, &state);
  check(operation != NULL);
  return operation;
}

static EplBlock nest(EplBlock block, const char *name,
                     EplAttribute attributes) {
  EplOperationState state = {
      .name = text(name), .attributes = attributes, .regionCount = 1};
  return eplOperationBlock(append(block, state), 0);
}

/// An operation with up to two operands, and a result if `type` is not null.
static EplValue add(EplBlock block, const char *name, EplValue first,
                    EplValue second, EplAttribute attributes,
                    const char *type) {
  EplValue operands[] = {first, second};
  EplType result = type ? eplTypeParse(module, text(type)) : NULL;
  check(!type || result);
  EplOperationState state = {.name = text(name),
                             .operands = operands,
                             .operandCount = (first != NULL) + (second != NULL),
                             .results = &result,
                             .resultCount = type != NULL,
                             .attributes = attributes};
  return eplOperationResult(append(block, state), 0);
}

int main(void) {
  module = eplModuleCreate();
  EplBlock model =
      nest(eplModuleBody(module), "epl.model", parse("{version = 1}"));
  add(model, "epl.parameter", NULL, NULL,
      parse("{sym_name = \"w\", type = tensor<3xf32>,"
            " init = #epl.init<constant(0.0)>}"),
      NULL);
  add(model, "epl.optimizer", NULL, NULL,
      withCase("algorithm", "Algorithm", "sgd", "settings", "{lr = 0.1}"),
      NULL);

  EplBlock train = nest(model, "epl.function",
                        withCase("purpose", "Purpose", "train", NULL, NULL));
  const char *rows = "tensor<16xf32>";
  EplValue x = add(train, "epl.input", NULL, NULL, parse("{name = \"x\"}"),
                   "tensor<16x3xf32>");
  EplValue y =
      add(train, "epl.input", NULL, NULL, parse("{name = \"y\"}"), rows);
  EplValue w = add(train, "epl.read", NULL, NULL, parse("{parameter = @w}"),
                   "tensor<3xf32>");
  EplValue guess =
      add(train, "nn.contract", x, w, parse("{equation = \"bi,i->b\"}"), rows);
  EplValue error = add(train, "nn.sub", guess, y, NULL, rows);
  EplValue square = add(train, "nn.mul", error, error, NULL, rows);
  EplValue loss =
      add(train, "nn.reduce", square, NULL,
          withCase("kind", "Reduction", "mean", "axes", "array<i64: 0>"),
          "tensor<f32>");
  add(train, "epl.output", loss, NULL, parse("{name = \"loss\"}"), NULL);

  check(eplModuleVerify(module));
  eplModulePrint(module, (EplWriter){print, stdout});
  eplModuleDestroy(module);
  return EXIT_SUCCESS;
}
