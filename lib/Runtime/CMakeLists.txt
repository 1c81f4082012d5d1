find_package(nlohmann_json REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)
find_package(CLI11 REQUIRED)
find_program(EPL_PROTOC protoc REQUIRED)

# Open MPI is loaded at run time, so only its header and its whereabouts are needed.
find_path(EPL_MPI_INCLUDE_DIR mpi.h PATH_SUFFIXES openmpi REQUIRED)
find_library(EPL_MPI_LIBRARY mpi REQUIRED)
find_program(EPL_MPIRUN mpirun REQUIRED)
cmake_path(GET EPL_MPI_LIBRARY PARENT_PATH mpi_library_dir)
cmake_path(GET EPL_MPIRUN PARENT_PATH mpi_binary_dir)

# So is libuv.
find_path(EPL_UV_INCLUDE_DIR uv.h REQUIRED)

add_subdirectory(CPU)
if(EPL_HAS_CUDA)
  add_subdirectory(CUDA)
endif()

# Embedded by Launch/Mpirun.cpp. It goes into a foreign process, so it takes no sanitizers.
add_library(epl_loopback_only MODULE Launch/LoopbackOnly.c)
target_compile_options(epl_loopback_only PRIVATE -fno-sanitize=all)
target_link_options(epl_loopback_only PRIVATE -fno-sanitize=all -s)
set(loopback_only ${CMAKE_CURRENT_BINARY_DIR}/libepl_loopback_only.so)
set_source_files_properties(Launch/Mpirun.cpp PROPERTIES
  OBJECT_DEPENDS ${loopback_only}
  COMPILE_DEFINITIONS "EPL_LOOPBACK_ONLY_LIBRARY=\"${loopback_only}\";EPL_MPI_BINARY_DIR=\"${mpi_binary_dir}\"")
set_source_files_properties(Collectives/MpiLibrary.cpp PROPERTIES
  COMPILE_DEFINITIONS "EPL_MPI_LIBRARY_DIR=\"${mpi_library_dir}\"")

# Embedded by Data/ArrowSource.cpp. Arrow's own CMake package would look for all that Arrow depends on.
find_library(EPL_ARROW_LIBRARY arrow REQUIRED)
find_library(EPL_PARQUET_LIBRARY parquet REQUIRED)
file(REAL_PATH ${EPL_ARROW_LIBRARY} arrow_file)
string(REGEX MATCH "\\.so\\.(([0-9]+)[0-9][0-9])" arrow_version ${arrow_file})
add_library(epl_arrow_plugin MODULE Arrow/Plugin.cpp)
target_include_directories(epl_arrow_plugin PRIVATE .)
target_compile_options(epl_arrow_plugin PRIVATE -fno-sanitize=all -fvisibility=hidden)
target_link_options(epl_arrow_plugin PRIVATE -fno-sanitize=all -s)
target_link_libraries(epl_arrow_plugin PRIVATE ${EPL_ARROW_LIBRARY} ${EPL_PARQUET_LIBRARY})
set(arrow_plugin ${CMAKE_CURRENT_BINARY_DIR}/libepl_arrow_plugin.so)
set_source_files_properties(Data/ArrowSource.cpp PROPERTIES
  OBJECT_DEPENDS ${arrow_plugin}
  COMPILE_DEFINITIONS
    "EPL_ARROW_PLUGIN=\"${arrow_plugin}\";EPL_ARROW_ABI=\"${CMAKE_MATCH_1}\";EPL_ARROW_RELEASE=\"${CMAKE_MATCH_2}\"")

set(proto_dir ${CMAKE_CURRENT_BINARY_DIR}/Proto)
file(MAKE_DIRECTORY ${proto_dir})
foreach(name Checkpoint Event Example)
  set(proto ${PROJECT_SOURCE_DIR}/dialects/Proto/${name}.proto)
  add_custom_command(
    OUTPUT ${proto_dir}/${name}.pb.cc ${proto_dir}/${name}.pb.h
    COMMAND ${EPL_PROTOC} -I ${PROJECT_SOURCE_DIR}/dialects/Proto --cpp_out ${proto_dir} ${proto}
    DEPENDS ${proto}
    VERBATIM)
  list(APPEND proto_sources ${proto_dir}/${name}.pb.cc)
endforeach()

# Everything but main(), which tests bring themselves.
file(GLOB sources CONFIGURE_DEPENDS */*.cpp)
list(FILTER sources EXCLUDE REGEX "/(Arrow|CPU|CUDA)/[^/]*$")
add_library(epl_runtime_core OBJECT ${proto_sources} ${sources})
target_precompile_headers(epl_runtime_core PRIVATE Precompiled.h)
add_dependencies(epl_runtime_core epl_arrow_plugin epl_loopback_only)
target_include_directories(epl_runtime_core PUBLIC .)
target_include_directories(epl_runtime_core SYSTEM PRIVATE ${EPL_MPI_INCLUDE_DIR} ${EPL_UV_INCLUDE_DIR} ${proto_dir})
target_link_libraries(epl_runtime_core
  PUBLIC epl_cpu_library_calls nlohmann_json::nlohmann_json OpenMP::OpenMP_CXX ${CMAKE_DL_LIBS}
         # Codegen/Host/Link.cpp names these too.
         protobuf-lite absl_crc32c absl_log_internal_check_op absl_log_internal_message
         absl_log_internal_nullguard z
  PRIVATE CLI11::CLI11)

add_library(epl_runtime STATIC Main.cpp)
target_link_libraries(epl_runtime PUBLIC epl_runtime_core)
