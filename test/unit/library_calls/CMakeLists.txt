add_executable(routine_tests
  AttentionTest.cpp
  Harness.cpp
  MatmulTest.cpp
  LowPrecisionGemmTest.cpp
  RefusalTest.cpp
  WindowTest.cpp)
target_include_directories(routine_tests PRIVATE ${PROJECT_SOURCE_DIR}/lib/Runtime/CPU)
target_link_libraries(routine_tests PRIVATE epl_cpu_library_calls GTest::gmock GTest::gtest_main)
