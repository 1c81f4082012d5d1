add_executable(epl-interpret Files.cpp Main.cpp)
# The runtime's OpenMP flag would not fit the precompiled header.
target_include_directories(epl-interpret PRIVATE ${PROJECT_SOURCE_DIR}/lib/Runtime)
target_link_libraries(epl-interpret PRIVATE epl_interpreter $<LINK_ONLY:epl_runtime>)
epl_use_mlir(epl-interpret)
