# Generated files land in the build tree's include/, beside the headers that use them.
function(epl_tablegen source output)
  set(generated ${PROJECT_BINARY_DIR}/${output})
  get_filename_component(folder ${generated} DIRECTORY)
  file(MAKE_DIRECTORY ${folder})
  add_custom_command(
    OUTPUT ${generated}
    COMMAND mlir-tblgen ${ARGN} --write-if-changed -I ${CMAKE_CURRENT_SOURCE_DIR}
            -I ${MLIR_INCLUDE_DIRS} ${CMAKE_CURRENT_SOURCE_DIR}/${source}
            -o ${generated} -d ${generated}.d
    DEPENDS ${source}
    DEPFILE ${generated}.d)
  set_property(DIRECTORY APPEND PROPERTY EPL_GENERATED ${generated})
endfunction()

# Generates NAME.h.inc and NAME.cpp.inc with mlir-tblgen's -gen-KIND-decls and -defs.
function(epl_generate source name kind)
  epl_tablegen(${source} include/epl/Dialect/${name}.h.inc -gen-${kind}-decls ${ARGN})
  epl_tablegen(${source} include/epl/Dialect/${name}.cpp.inc -gen-${kind}-defs ${ARGN})
endfunction()

epl_generate(NN/NNBase.td NN/Dialect dialect -dialect=nn)
epl_generate(NN/NNBase.td NN/Enums enum)
epl_generate(NN/NNBase.td NN/Interfaces op-interface)
epl_generate(NN/NNOps.td NN/Ops op)

epl_generate(EPL/EPLBase.td EPL/Dialect dialect -dialect=epl)
epl_generate(EPL/EPLEnums.td EPL/Enums enum)
epl_generate(EPL/EPLBase.td EPL/Attributes attrdef -attrdefs-dialect=epl)
epl_generate(EPL/EPLOps.td EPL/Ops op)

epl_generate(Exec/ExecOps.td Exec/Dialect dialect -dialect=exec)
epl_generate(Exec/ExecOps.td Exec/Types typedef -typedefs-dialect=exec)
epl_generate(Exec/ExecBase.td Exec/Enums enum)
epl_generate(Exec/ExecBase.td Exec/Interfaces op-interface)
epl_generate(Exec/ExecOps.td Exec/Ops op)

epl_generate(Fused/FusedOps.td Fused/Dialect dialect -dialect=fused)
epl_generate(Fused/FusedEnums.td Fused/Enums enum)
epl_generate(Fused/FusedOps.td Fused/Ops op)

epl_tablegen(Passes.td include/epl/Transforms/Passes.h.inc -gen-pass-decls -name EPL)
epl_tablegen(CodegenPasses.td include/epl/Codegen/Passes.h.inc -gen-pass-decls -name Codegen)

get_property(generated DIRECTORY PROPERTY EPL_GENERATED)
add_custom_target(epl_generated DEPENDS ${generated})
