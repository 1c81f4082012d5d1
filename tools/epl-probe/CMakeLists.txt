add_executable(epl-probe Main.cpp Measure.cpp)
target_link_libraries(epl-probe PRIVATE epl_runtime_core)
target_include_directories(epl-probe SYSTEM PRIVATE ${EPL_MPI_INCLUDE_DIR})
# Functions that take wide vectors are always inlined, so their ABI never matters.
target_compile_options(epl-probe PRIVATE -Wno-psabi)
