add_executable(epl-opt epl-opt.cpp)
target_link_libraries(epl-opt PRIVATE epl_pipelines)
epl_use_mlir(epl-opt)
