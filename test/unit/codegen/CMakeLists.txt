add_executable(codegen_tests IndexTest.cpp)
target_include_directories(codegen_tests PRIVATE ${PROJECT_SOURCE_DIR}/lib/Codegen)
target_link_libraries(codegen_tests PRIVATE epl_codegen GTest::gtest_main)
