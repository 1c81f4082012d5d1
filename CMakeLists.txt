cmake_minimum_required(VERSION 3.28)
project(epl VERSION 0.1.0 LANGUAGES NONE)

# A wheel keeps everything inside its package. With EPL_BUILT, it packs that build folder instead of compiling.
if(SKBUILD)
  install(CODE "set(EPL_PACKAGE_DIR .)")
  if(EPL_BUILT)
    install(SCRIPT ${EPL_BUILT}/cmake_install.cmake)
    return()
  endif()
endif()

enable_language(C CXX)

option(EPL_BUILD_TESTS "Build the unit tests" ON)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_LINKER_TYPE LLD)

# The tools find the runtime library at ../lib, in the build tree as when installed.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

# NDEBUG stays undefined: the assertions in MLIR's headers catch real mistakes.
set(CMAKE_CXX_FLAGS_RELEASE "-O2")
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
add_compile_options(-Wall -Wextra -Wno-unused-parameter -Wno-missing-field-initializers)

find_program(CCACHE ccache)
if(CCACHE)
  set(CMAKE_CXX_COMPILER_LAUNCHER
      ${CCACHE} sloppiness=pch_defines,time_macros,include_file_mtime,include_file_ctime)
  add_compile_options("$<$<CXX_COMPILER_ID:Clang>:SHELL:-Xclang -fno-pch-timestamp>")
endif()

include_directories(include)

include(cmake/UseMLIR.cmake)
include(cmake/FindCudaParts.cmake)

add_subdirectory(dialects)
add_subdirectory(lib)
add_subdirectory(tools)
add_subdirectory(python_bindings)
include(cmake/Install.cmake)

if(EPL_BUILD_TESTS)
  if(EPL_HAS_CUDA)
    add_subdirectory(test/emulator)
    add_subdirectory(test/gpu)
  endif()
  add_subdirectory(test/unit)
  add_subdirectory(test/sanitizers)
  add_subdirectory(test/benchmarks)
  add_subdirectory(examples/c_api)
endif()
