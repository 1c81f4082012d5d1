find_package(dnnl CONFIG REQUIRED)

add_library(epl_cpu_routines STATIC
  Attention.cpp
  AttentionForward.cpp
  AttentionGrad.cpp
  AttentionScores.cpp
  BlockProduct.cpp
  Conv.cpp
  ConvDirect.cpp
  ConvOneDnn.cpp
  ConvWinograd.cpp
  LargeProduct.cpp
  Matmul.cpp
  NarrowProduct.cpp
  Pool.cpp
  Routines.cpp
  Simd.cpp
  Window.cpp)

# Functions that take wide vectors are always inlined, so their ABI never matters.
target_compile_options(epl_cpu_routines PRIVATE -Wno-psabi)
target_link_libraries(epl_cpu_routines
  PUBLIC nlohmann_json::nlohmann_json OpenMP::OpenMP_CXX
  PRIVATE DNNL::dnnl)
