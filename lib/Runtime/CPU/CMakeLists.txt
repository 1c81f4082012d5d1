find_package(dnnl CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(epl_cpu_library_calls STATIC ${sources})

# Functions that take wide vectors are always inlined, so their ABI never matters.
target_compile_options(epl_cpu_library_calls PRIVATE -Wno-psabi)
target_link_libraries(epl_cpu_library_calls
  PUBLIC nlohmann_json::nlohmann_json OpenMP::OpenMP_CXX
  PRIVATE DNNL::dnnl)
