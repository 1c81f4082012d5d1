# NVIDIA's libraries are loaded at run time, so only their headers are needed.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(epl_cuda_runtime STATIC ${sources})
target_include_directories(epl_cuda_runtime PUBLIC ..)
target_link_libraries(epl_cuda_runtime
  PUBLIC epl_cuda_headers nlohmann_json::nlohmann_json OpenMP::OpenMP_CXX ${CMAKE_DL_LIBS})
# The time goes into the GPU, so this is built for a quick build.
target_compile_options(epl_cuda_runtime PRIVATE -O1)
target_precompile_headers(epl_cuda_runtime PRIVATE ../Precompiled.h)
set_property(SOURCE Libraries.cpp CudnnAttention.cpp
  PROPERTY COMPILE_DEFINITIONS EPL_CUDA_LIBRARY_DIR="${EPL_CUDA_LIBRARY_DIR}")
# It takes a minute to compile, so it depends on as little of ours as it can.
set_property(SOURCE AttentionGraph.cpp PROPERTY SKIP_PRECOMPILE_HEADERS ON)
if(EPL_CUDNN_FRONTEND_DIR)
  set_property(SOURCE AttentionGraph.cpp PROPERTY COMPILE_OPTIONS -isystem${EPL_CUDNN_FRONTEND_DIR})
endif()

# The bitcode must be that of the LLVM which epl-translate links.
find_program(EPL_CLANG clang++ HINTS ${LLVM_TOOLS_BINARY_DIR} REQUIRED)
find_program(EPL_LLVM_LINK llvm-link HINTS ${LLVM_TOOLS_BINARY_DIR} REQUIRED)
set(attention_headers AttentionArguments.h AttentionSupport.h
  ${PROJECT_SOURCE_DIR}/include/epl/Support/AttentionTiles.h ${PROJECT_SOURCE_DIR}/include/epl/Support/Random.h)
set(AttentionSoftmax_headers ${attention_headers})
set(FusedAttention_headers FusedAttentionWarp.h ${attention_headers})
foreach(name AttentionSoftmax FusedAttention Kernels)
  add_custom_command(OUTPUT ${name}.bc
    COMMAND ${EPL_CLANG} -x cuda --cuda-device-only --cuda-gpu-arch=sm_80 --cuda-feature=+ptx80 -nocudainc -nocudalib
            --cuda-path=${CMAKE_CURRENT_BINARY_DIR} -std=c++20 -O2 -fno-unroll-loops -fgpu-inline-threshold=100000 -Wall -Werror
            -I${PROJECT_SOURCE_DIR}/include -emit-llvm -c ${CMAKE_CURRENT_SOURCE_DIR}/${name}.cu -o ${name}.bc
    DEPENDS ${name}.cu KernelArguments.h KernelSupport.h ${${name}_headers})
endforeach()
set(kernels ${CMAKE_ARCHIVE_OUTPUT_DIRECTORY}/epl_cuda_kernels.bc)
add_custom_command(OUTPUT ${kernels}
  COMMAND ${EPL_LLVM_LINK} AttentionSoftmax.bc FusedAttention.bc Kernels.bc -o ${kernels}
  DEPENDS AttentionSoftmax.bc FusedAttention.bc Kernels.bc)
add_custom_target(epl_cuda_kernels DEPENDS ${kernels})
add_dependencies(epl_cuda_runtime epl_cuda_kernels)
