# A project of its own: cmake -S examples/c_api -B out -DCMAKE_PREFIX_PATH=<where EPL is installed>
cmake_minimum_required(VERSION 3.28)
project(regression LANGUAGES C)

if(NOT TARGET epl::capi)
  find_package(epl 0.1 REQUIRED)
endif()

add_executable(regression regression.c)
target_link_libraries(regression PRIVATE epl::capi)
set_target_properties(regression PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
