find_package(Protobuf CONFIG REQUIRED)

set(schema ${PROJECT_SOURCE_DIR}/dialects/Proto/Cluster.proto)
set(generated ${CMAKE_CURRENT_BINARY_DIR}/Cluster.pb.cc ${CMAKE_CURRENT_BINARY_DIR}/Cluster.pb.h)
add_custom_command(
  OUTPUT ${generated}
  COMMAND protobuf::protoc --cpp_out=${CMAKE_CURRENT_BINARY_DIR} -I ${PROJECT_SOURCE_DIR}/dialects/Proto ${schema}
  DEPENDS ${schema})

# Protobuf's headers are slow to compile, and need none of MLIR's.
add_library(epl_cluster STATIC Cluster.cpp ReadSpec.cpp ${generated})
target_include_directories(epl_cluster SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(epl_cluster PRIVATE epl_support protobuf::libprotobuf)

epl_add_library(epl_planner
  Balance.cpp
  Costs.cpp
  Estimate.cpp
  Figures.cpp
  MemoryLimit.cpp
  Placement.cpp
  Rates.cpp
  Search.cpp
  Simulator.cpp
  Trial.cpp
  Units.cpp
  LINK epl_cluster epl_codegen)
target_include_directories(epl_planner INTERFACE ${PROJECT_SOURCE_DIR}/lib)
