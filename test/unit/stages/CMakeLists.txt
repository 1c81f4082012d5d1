add_executable(stage_tests PipelineScheduleTest.cpp)
target_link_libraries(stage_tests PRIVATE epl_transforms GTest::gmock GTest::gtest_main)
epl_use_mlir(stage_tests)
