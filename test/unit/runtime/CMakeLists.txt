# Programs that the tests run, and so kept out of the folder of tests.
add_executable(epl-toy-program ToyProgram.cpp)
add_executable(epl-toy-pipeline ToyPipeline.cpp)
foreach(toy epl-toy-program epl-toy-pipeline)
  set_target_properties(${toy} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  target_compile_options(${toy} PRIVATE -O0)
  target_link_libraries(${toy} PRIVATE epl_runtime_core)
endforeach()

file(GLOB sources CONFIGURE_DEPENDS *Test.cpp ToyFixture.cpp)
add_executable(epl-runtime-tests ${sources})
add_dependencies(epl-runtime-tests epl-toy-program epl-toy-pipeline)
target_compile_definitions(epl-runtime-tests PRIVATE
  EPL_TOY_PROGRAM="$<TARGET_FILE:epl-toy-program>"
  EPL_TOY_PIPELINE="$<TARGET_FILE:epl-toy-pipeline>"
  EPL_LOOPBACK_ONLY_LIBRARY="$<TARGET_FILE:epl_loopback_only>"
  EPL_MPIRUN="${EPL_MPIRUN}")
# Optimising the tests takes far longer than running them.
target_compile_options(epl-runtime-tests PRIVATE -O0 -ffp-contract=off)
target_link_libraries(epl-runtime-tests PRIVATE epl_runtime_core GTest::gmock_main)
target_precompile_headers(epl-runtime-tests PRIVATE ${PROJECT_SOURCE_DIR}/lib/Runtime/Precompiled.h <gmock/gmock.h>)
