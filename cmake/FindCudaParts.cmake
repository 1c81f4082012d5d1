# Finds the headers of the CUDA driver, cuBLAS, cuDNN and NCCL. Sets EPL_HAS_CUDA, and makes epl_cuda_headers.
option(EPL_CUDA "Build the CUDA runtime if the toolkit is installed" ON)

set(EPL_CUDA_ROOT "$ENV{CUDA_HOME}")
find_program(EPL_NVCC NAMES nvcc ptxas PATHS /usr/local/cuda/bin)
if(EPL_NVCC AND NOT EPL_CUDA_ROOT)
  file(REAL_PATH ${EPL_NVCC} EPL_CUDA_ROOT)
  cmake_path(GET EPL_CUDA_ROOT PARENT_PATH EPL_CUDA_ROOT)
  cmake_path(GET EPL_CUDA_ROOT PARENT_PATH EPL_CUDA_ROOT)
endif()

set(EPL_HAS_CUDA ${EPL_CUDA})
set(folders "")
foreach(header cuda cublas_v2 cudnn nccl)
  find_path(EPL_${header}_INCLUDE_DIR ${header}.h HINTS ${EPL_CUDA_ROOT}
            PATH_SUFFIXES include targets/${CMAKE_SYSTEM_PROCESSOR}-linux/include)
  if(EPL_${header}_INCLUDE_DIR)
    list(APPEND folders ${EPL_${header}_INCLUDE_DIR})
  else()
    message(STATUS "No ${header}.h, so no CUDA runtime")
    set(EPL_HAS_CUDA OFF)
  endif()
endforeach()

if(EPL_HAS_CUDA)
  file(STRINGS ${EPL_cuda_INCLUDE_DIR}/cuda.h version REGEX "^#define CUDA_VERSION 13[0-9][0-9][0-9]")
  if(NOT version)
    message(STATUS "${EPL_cuda_INCLUDE_DIR}/cuda.h is not that of CUDA 13, so no CUDA runtime")
    set(EPL_HAS_CUDA OFF)
  endif()
endif()

# NVIDIA ships cuDNN's frontend as a Python package. Without it, EPL's own kernels take all attention.
file(GLOB python_headers "$ENV{CONDA_PREFIX}/lib/python3*/site-packages/include")
find_path(EPL_CUDNN_FRONTEND_DIR cudnn_frontend.h HINTS ${python_headers} ${folders})
if(NOT EPL_CUDNN_FRONTEND_DIR)
  message(STATUS "No cudnn_frontend.h, so no attention by cuDNN")
endif()

if(EPL_HAS_CUDA)
  add_library(epl_cuda_headers INTERFACE)
  list(REMOVE_DUPLICATES folders)
  # After the compiler's own folders, since one of these may be /usr/include.
  list(TRANSFORM folders PREPEND -idirafter)
  target_compile_options(epl_cuda_headers INTERFACE ${folders})
  file(REAL_PATH ${EPL_cublas_v2_INCLUDE_DIR}/../lib EPL_CUDA_LIBRARY_DIR)
else()
  file(REMOVE ${CMAKE_ARCHIVE_OUTPUT_DIRECTORY}/epl_cuda_kernels.bc)
endif()
