# The tools, what they link into executables, the C API with its CMake package, and the Python package.

include(CMakePackageConfigHelpers)

# LLVM and the C++ library: where the build found them, or else in the environment that holds the installation,
# seen from a prefix or from inside site-packages.
set_target_properties(epl-opt epl-probe epl-translate epl_shared epl_python PROPERTIES
  INSTALL_RPATH "${LLVM_LIBRARY_DIR};$ORIGIN/../lib;$ORIGIN/../../..;$ORIGIN/../../../..")

set_target_properties(epl-opt PROPERTIES EXPORT_NAME opt)
set_target_properties(epl-translate PROPERTIES EXPORT_NAME translate)
set_target_properties(epl_shared PROPERTIES EXPORT_NAME capi)
install(TARGETS epl-opt epl-translate epl_shared EXPORT epl
        RUNTIME DESTINATION bin LIBRARY DESTINATION lib INCLUDES DESTINATION include)
install(TARGETS epl_runtime epl_cpu_library_calls ARCHIVE DESTINATION lib)
if(EPL_HAS_CUDA)
  install(TARGETS epl_cuda_runtime ARCHIVE DESTINATION lib)
  install(FILES ${CMAKE_ARCHIVE_OUTPUT_DIRECTORY}/epl_cuda_kernels.bc DESTINATION lib)
endif()
install(TARGETS epl-probe RUNTIME DESTINATION bin)
install(DIRECTORY include/epl/CAPI DESTINATION include/epl)

install(EXPORT epl NAMESPACE epl:: FILE eplConfig.cmake DESTINATION lib/cmake/epl)
write_basic_package_version_file(${PROJECT_BINARY_DIR}/eplConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/eplConfigVersion.cmake DESTINATION lib/cmake/epl)

# The package's place is settled while installing, so that one build serves both a prefix and a wheel.
find_package(Python 3.12 REQUIRED COMPONENTS Interpreter)
install(CODE "if(NOT DEFINED EPL_PACKAGE_DIR)
  set(EPL_PACKAGE_DIR lib/python${Python_VERSION_MAJOR}.${Python_VERSION_MINOR}/site-packages/epl)
endif()")
install(TARGETS epl_python LIBRARY DESTINATION \${EPL_PACKAGE_DIR})
install(DIRECTORY python_bindings/epl/ DESTINATION \${EPL_PACKAGE_DIR} PATTERN __pycache__ EXCLUDE)
