find_package(MLIR 21.1 REQUIRED CONFIG)

# The shared libraries only: a static one beside them would be a second copy of MLIR.
add_library(epl_mlir INTERFACE)
target_include_directories(epl_mlir SYSTEM INTERFACE ${MLIR_INCLUDE_DIRS} ${PROJECT_BINARY_DIR}/include)
target_link_libraries(epl_mlir INTERFACE MLIR LLVM)
# The compiler spends its time inside LLVM, so its own code is built for a quick build.
target_compile_options(epl_mlir INTERFACE -O1)

file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/Precompiled.cpp CONTENT "")
add_library(epl_precompiled OBJECT ${PROJECT_BINARY_DIR}/Precompiled.cpp)
target_link_libraries(epl_precompiled PRIVATE epl_mlir)
add_dependencies(epl_precompiled epl_generated)
target_precompile_headers(epl_precompiled PRIVATE ${PROJECT_SOURCE_DIR}/lib/Precompiled.h)

function(epl_use_mlir target)
  target_link_libraries(${target} PUBLIC epl_mlir)
  add_dependencies(${target} epl_generated)
  # An executable compiles as PIE by default, which a header built as PIC would not fit.
  set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE OFF)
  target_precompile_headers(${target} REUSE_FROM epl_precompiled)
endfunction()

set_target_properties(epl_precompiled PROPERTIES POSITION_INDEPENDENT_CODE OFF)
target_compile_options(epl_mlir INTERFACE -fPIC)

function(epl_add_library target)
  cmake_parse_arguments(PARSE_ARGV 1 ARG "" "" LINK)
  add_library(${target} STATIC ${ARG_UNPARSED_ARGUMENTS})
  target_link_libraries(${target} PUBLIC ${ARG_LINK})
  epl_use_mlir(${target})
endfunction()
