add_executable(epl-against-onednn AgainstOneDnn.cpp)
target_include_directories(epl-against-onednn PRIVATE ${PROJECT_SOURCE_DIR}/lib/Runtime/CPU)
target_link_libraries(epl-against-onednn PRIVATE epl_cpu_library_calls)
set_target_properties(epl-against-onednn PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/benchmarks)
