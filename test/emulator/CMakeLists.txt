# The emulator is one library, under the names of all those that it stands in for.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(epl_emulator SHARED ${sources})
target_link_libraries(epl_emulator PUBLIC epl_cuda_headers)
# PTX's integers wrap, and its floats round after each instruction.
target_compile_options(epl_emulator PRIVATE -fwrapv -ffp-contract=off -fno-strict-aliasing -fno-semantic-interposition)
set(folder ${PROJECT_BINARY_DIR}/emulator)
set_target_properties(epl_emulator PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${folder})
foreach(name libcuda.so.1 libcublas.so.13 libcublasLt.so.13 libcudnn.so.9 libnccl.so.2)
  add_custom_command(TARGET epl_emulator POST_BUILD
    COMMAND ${CMAKE_COMMAND} -E create_symlink libepl_emulator.so ${folder}/${name})
endforeach()
