epl_add_library(epl_capi Attributes.cpp Config.cpp Module.cpp LINK epl_dialects epl_support)

# libepl.so, for other projects. Its C++ symbols stay visible, as MLIR tells traits apart by their addresses.
add_library(epl_shared SHARED $<TARGET_OBJECTS:epl_capi>)
add_library(epl::capi ALIAS epl_shared)
target_link_libraries(epl_shared PRIVATE epl_dialects epl_support)
set_target_properties(epl_shared PROPERTIES
  OUTPUT_NAME epl SOVERSION ${PROJECT_VERSION_MAJOR} LINKER_LANGUAGE CXX
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
