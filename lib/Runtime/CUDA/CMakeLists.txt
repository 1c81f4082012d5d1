# NVIDIA's libraries are loaded at run time, so only their headers are needed.
add_library(epl_cuda_runtime STATIC
  Attention.cpp
  Channel.cpp
  Code.cpp
  Convolution.cpp
  CudaDevice.cpp
  Gpu.cpp
  Libraries.cpp
  Links.cpp
  Product.cpp
  Routines.cpp)
target_include_directories(epl_cuda_runtime PUBLIC ..)
target_link_libraries(epl_cuda_runtime
  PUBLIC epl_cuda_headers nlohmann_json::nlohmann_json OpenMP::OpenMP_CXX ${CMAKE_DL_LIBS})
# The time goes into the GPU, so this is built for a quick build.
target_compile_options(epl_cuda_runtime PRIVATE -O1)
set_property(SOURCE Libraries.cpp PROPERTY COMPILE_DEFINITIONS EPL_CUDA_LIBRARY_DIR="${EPL_CUDA_LIBRARY_DIR}")

# The bitcode must be that of the LLVM which epl-translate links.
find_program(EPL_CLANG clang++ HINTS ${LLVM_TOOLS_BINARY_DIR} REQUIRED)
set(kernels ${CMAKE_ARCHIVE_OUTPUT_DIRECTORY}/epl_cuda_kernels.bc)
add_custom_command(OUTPUT ${kernels}
  COMMAND ${EPL_CLANG} -x cuda --cuda-device-only --cuda-gpu-arch=sm_75 --cuda-feature=+ptx80 -nocudainc -nocudalib
          --cuda-path=${CMAKE_CURRENT_BINARY_DIR} -std=c++20 -O2 -fno-unroll-loops -Wall -Werror -I${PROJECT_SOURCE_DIR}/include
          -emit-llvm -c ${CMAKE_CURRENT_SOURCE_DIR}/Kernels.cu -o ${kernels}
  DEPENDS Kernels.cu KernelArguments.h ${PROJECT_SOURCE_DIR}/include/epl/Support/Random.h)
add_custom_target(epl_cuda_kernels DEPENDS ${kernels})
add_dependencies(epl_cuda_runtime epl_cuda_kernels)
