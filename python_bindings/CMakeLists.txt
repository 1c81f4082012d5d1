find_package(Python 3.12 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE
                COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

set(package ${PROJECT_BINARY_DIR}/python/epl)

nanobind_add_module(epl_python NB_SUPPRESS_WARNINGS Core.cpp)
target_link_libraries(epl_python PRIVATE epl_capi)
# So that whatever builds the Python package leaves a build that can be installed.
add_dependencies(epl_python epl_shared)
# Without the rpath, an import before torch's would load the system's older libstdc++.
set_target_properties(epl_python PROPERTIES
  OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${package} BUILD_RPATH ${LLVM_LIBRARY_DIR})

# The package in the build tree links to the sources, so that an edit needs no build.
file(MAKE_DIRECTORY ${package})
file(GLOB entries CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/epl epl/*)
list(REMOVE_ITEM entries __pycache__)
foreach(entry ${entries})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/epl/${entry} ${package}/${entry} SYMBOLIC)
endforeach()
