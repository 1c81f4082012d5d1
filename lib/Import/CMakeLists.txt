find_package(nlohmann_json REQUIRED)
find_package(Protobuf CONFIG REQUIRED)

set(schema ${PROJECT_SOURCE_DIR}/dialects/Proto/Onnx.proto)
set(generated ${CMAKE_CURRENT_BINARY_DIR}/Onnx.pb.cc ${CMAKE_CURRENT_BINARY_DIR}/Onnx.pb.h)
add_custom_command(
  OUTPUT ${generated}
  COMMAND protobuf::protoc --cpp_out=${CMAKE_CURRENT_BINARY_DIR} -I ${PROJECT_SOURCE_DIR}/dialects/Proto ${schema}
  DEPENDS ${schema})

# Protobuf's headers are slow to compile, so this one source sees them.
add_library(epl_onnx_reader STATIC ReadNetwork.cpp ${generated})
target_include_directories(epl_onnx_reader SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_compile_options(epl_onnx_reader PRIVATE -O1)
target_link_libraries(epl_onnx_reader PRIVATE protobuf::libprotobuf)

epl_add_library(epl_import
  Converter.cpp
  Elementwise.cpp
  ImportOnnx.cpp
  Indexing.cpp
  Layers.cpp
  Losses.cpp
  Movement.cpp
  Recurrent.cpp
  Reductions.cpp
  Tensors.cpp
  Upgrade.cpp
  Windows.cpp
  LINK epl_interpreter epl_onnx_reader nlohmann_json::nlohmann_json)
# The interpreter computes the shapes that a network works out from others.
target_include_directories(epl_import PRIVATE ${PROJECT_SOURCE_DIR}/lib)
