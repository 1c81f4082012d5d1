file(GLOB sources CONFIGURE_DEPENDS *Test.cpp)
add_executable(emulator_tests ${sources})
# Optimising the tests takes far longer than running them.
target_compile_options(emulator_tests PRIVATE -O0)
target_link_libraries(emulator_tests PRIVATE epl_emulator GTest::gtest_main)
