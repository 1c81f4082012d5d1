find_package(GTest REQUIRED)

# Every executable in this folder is run by `tools/dev test`.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/unit)

add_subdirectory(codegen)
add_subdirectory(fuzz)
if(EPL_HAS_CUDA)
  add_subdirectory(cuda)
endif()
add_subdirectory(library_calls)
add_subdirectory(runtime)
add_subdirectory(stages)
