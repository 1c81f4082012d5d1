add_executable(nccl-check NcclCheck.cpp)
target_link_libraries(nccl-check PRIVATE epl_cuda_runtime epl_runtime)
# It travels in the kit, which has only the libraries that CUDA executables need.
target_link_options(nccl-check PRIVATE LINKER:--as-needed)
set_target_properties(nccl-check PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/gpu)
