// Modules and their operations, for C.

#include "Handles.h"
#include "epl/Dialect/EPL/Ops.h"

#include "mlir/IR/Diagnostics.h"
#include "mlir/IR/Verifier.h"

using namespace mlir;
using namespace epl::capi;

static void describe(const Diagnostic &diagnostic, StringRef severity,
                     llvm::raw_ostream &out) {
  if (auto place = dyn_cast<FileLineColLoc>(diagnostic.getLocation()))
    out << place.getFilename().getValue() << ':' << place.getLine() << ':'
        << place.getColumn() << ": ";
  out << severity << ": " << diagnostic << '\n';
}

EplModule eplModuleCreate() {
  auto *module = new EplOpaqueModule;
  MLIRContext &context = module->context;
  context.loadDialect<epl::EPLDialect, epl::nn::NNDialect>();
  context.printOpOnDiagnostic(false);
  context.getDiagEngine().registerHandler([module](Diagnostic &diagnostic) {
    llvm::raw_string_ostream out(module->errors);
    describe(diagnostic, "error", out);
    for (const Diagnostic &note : diagnostic.getNotes())
      describe(note, "note", out);
  });
  module->root = ModuleOp::create(UnknownLoc::get(&context));
  return module;
}

void eplModuleDestroy(EplModule module) { delete module; }

EplBlock eplModuleBody(EplModule module) {
  return reinterpret_cast<EplBlock>(module->root->getBody());
}

bool eplModuleVerify(EplModule module) {
  return succeeded(verify(*module->root));
}

void eplModulePrint(EplModule module, EplWriter writer) {
  std::string text;
  llvm::raw_string_ostream out(text);
  // In a local scope each location stands on its operation's line.
  module->root->print(out, OpPrintingFlags().enableDebugInfo().useLocalScope());
  out << '\n';
  write(writer, text);
}

void eplModuleTakeErrors(EplModule module, EplWriter writer) {
  write(writer, module->errors);
  module->errors.clear();
}

int eplFormatVersion() { return epl::ModelOp::currentVersion; }

EplLocation eplLocation(EplModule module, EplText file, unsigned line,
                        unsigned column) {
  Location location =
      FileLineColLoc::get(&module->context, unwrap(file), line, column);
  return static_cast<EplLocation>(location.getAsOpaquePointer());
}

EplOperation eplBlockAppend(EplModule module, EplBlock block,
                            const EplOperationState *state) {
  MLIRContext *context = &module->context;
  auto name = RegisteredOperationName::lookup(unwrap(state->name), context);
  if (!name)
    return module->fail("unknown operation '" + unwrap(state->name) + "'");
  Location location = state->location
                          ? Location::getFromOpaquePointer(state->location)
                          : UnknownLoc::get(context);
  OperationState parts(location, *name);
  for (EplValue operand : ArrayRef(state->operands, state->operandCount))
    parts.addOperands(Value::getFromOpaquePointer(operand));
  for (EplType type : ArrayRef(state->results, state->resultCount))
    parts.addTypes(unwrap(type));
  if (state->attributes) {
    auto attributes = dyn_cast<DictionaryAttr>(unwrap(state->attributes));
    if (!attributes)
      return module->fail("an operation's attributes must be a dictionary");
    parts.addAttributes(attributes.getValue());
  }
  // Creation would drop an attribute of the wrong kind without a word.
  if (failed(name->verifyInherentAttrs(parts.attributes,
                                       [&] { return emitError(location); })))
    return nullptr;
  for (size_t region = 0; region < state->regionCount; ++region)
    parts.addRegion()->emplaceBlock();
  Operation *operation = Operation::create(parts);
  reinterpret_cast<Block *>(block)->push_back(operation);
  return reinterpret_cast<EplOperation>(operation);
}

EplValue eplOperationResult(EplOperation operation, size_t index) {
  auto *op = reinterpret_cast<Operation *>(operation);
  if (index >= op->getNumResults())
    return nullptr;
  return static_cast<EplValue>(op->getResult(index).getAsOpaquePointer());
}

EplBlock eplOperationBlock(EplOperation operation, size_t region) {
  auto *op = reinterpret_cast<Operation *>(operation);
  if (region >= op->getNumRegions())
    return nullptr;
  return reinterpret_cast<EplBlock>(&op->getRegion(region).front());
}
