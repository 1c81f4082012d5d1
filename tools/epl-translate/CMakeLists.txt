add_executable(epl-translate Bundle.cpp OnnxCommand.cpp epl-translate.cpp)
target_link_libraries(epl-translate PRIVATE epl_import epl_report)
epl_use_mlir(epl-translate)
# It links these into every executable that it makes.
add_dependencies(epl-translate epl_runtime epl_cpu_library_calls)
if(EPL_HAS_CUDA)
  add_dependencies(epl-translate epl_cuda_runtime)
endif()
