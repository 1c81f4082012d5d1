file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
epl_add_library(epl_codegen ${sources} LINK epl_transforms)
set_property(SOURCE CPU/Link.cpp PROPERTY COMPILE_DEFINITIONS EPL_CXX_COMPILER="${CMAKE_CXX_COMPILER}")
set_property(SOURCE CUDA/Toolkit.cpp PROPERTY COMPILE_DEFINITIONS EPL_CUDA_ROOT="${EPL_CUDA_ROOT}")
