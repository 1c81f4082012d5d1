add_executable(emulator_tests DoublesTest.cpp)
target_link_libraries(emulator_tests PRIVATE epl_emulator GTest::gtest_main)
