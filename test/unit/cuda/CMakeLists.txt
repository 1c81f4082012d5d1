add_executable(emulator_tests EmulatorTest.cpp)
target_link_libraries(emulator_tests PRIVATE epl_emulator GTest::gtest_main)
