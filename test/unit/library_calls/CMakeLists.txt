file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(routine_tests ${sources})
target_include_directories(routine_tests PRIVATE ${PROJECT_SOURCE_DIR}/lib/Runtime/CPU)
target_link_libraries(routine_tests PRIVATE epl_cpu_library_calls GTest::gmock GTest::gtest_main)
