find_package(dnnl CONFIG REQUIRED)

add_library(epl_cpu_library_calls STATIC
  Attention.cpp
  AttentionForward.cpp
  AttentionGrad.cpp
  AttentionScores.cpp
  BlockGemm.cpp
  Conv.cpp
  ConvDirect.cpp
  ConvOneDnn.cpp
  ConvWinograd.cpp
  LargeGemm.cpp
  Matmul.cpp
  LowPrecisionGemm.cpp
  Pool.cpp
  LibraryCalls.cpp
  Simd.cpp
  Window.cpp)

# Functions that take wide vectors are always inlined, so their ABI never matters.
target_compile_options(epl_cpu_library_calls PRIVATE -Wno-psabi)
target_link_libraries(epl_cpu_library_calls
  PUBLIC nlohmann_json::nlohmann_json OpenMP::OpenMP_CXX
  PRIVATE DNNL::dnnl)
