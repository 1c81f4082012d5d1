# The runtime once more, under ASan with UBSan and under TSan. Only `check`, in this folder, builds these copies.
find_package(GTest REQUIRED)
find_library(EPL_ARCHER_LIBRARY archer_static)

add_library(epl_guarded_device OBJECT GuardedDevice.cpp)
target_link_libraries(epl_guarded_device PRIVATE epl_runtime)
add_library(epl_sanitizer_options OBJECT DefaultOptions.c)
target_compile_definitions(epl_sanitizer_options PRIVATE EPL_REPORTS="${PROJECT_BINARY_DIR}/sanitizers/reports")

set(originals epl_runtime_core epl_cpu_library_calls)
foreach(original IN LISTS originals)
  get_target_property(folder ${original} SOURCE_DIR)
  get_target_property(own_sources ${original} SOURCES)
  foreach(source IN LISTS own_sources)
    cmake_path(ABSOLUTE_PATH source BASE_DIRECTORY ${folder})
    get_source_file_property(definitions ${source} TARGET_DIRECTORY ${original} COMPILE_DEFINITIONS)
    if(definitions)
      set_source_files_properties(${source} PROPERTIES COMPILE_DEFINITIONS "${definitions}")
    endif()
    list(APPEND sources ${source})
  endforeach()
endforeach()

# The tests keep their uninstrumented objects, since compiling them again would double the cost.
function(add_sanitized_runtime name flags)
  set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/sanitizers/${name})
  set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
  # clang-tidy checks the originals.
  set(CMAKE_EXPORT_COMPILE_COMMANDS OFF)
  set(runtime epl_runtime_${name})
  add_library(${runtime} SHARED EXCLUDE_FROM_ALL ${sources})
  # Sources in one unit share their instrumented templates. Their private names must therefore differ.
  set_target_properties(${runtime} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 35)
  target_compile_options(${runtime} PRIVATE -O0 -gline-tables-only -w ${flags} -fno-sanitize-recover=undefined)
  foreach(original IN LISTS originals)
    target_include_directories(${runtime} PRIVATE $<TARGET_PROPERTY:${original},INCLUDE_DIRECTORIES>)
    target_compile_definitions(${runtime} PRIVATE $<TARGET_PROPERTY:${original},COMPILE_DEFINITIONS>)
  endforeach()
  # The archive only brings the libraries. -Bsymbolic keeps a test's copies of inline functions out.
  target_link_libraries(${runtime} PRIVATE epl_runtime)
  target_link_options(${runtime} PRIVATE LINKER:-Bsymbolic)

  set(link_words ${flags} -fopenmp $<TARGET_OBJECTS:epl_sanitizer_options> ${ARGN})
  add_custom_target(sanitize-${name} DEPENDS epl_sanitizer_options)
  foreach(program epl-runtime-tests epl-toy-pipeline epl-toy-program routine_tests)
    add_executable(${program}-${name} EXCLUDE_FROM_ALL $<TARGET_OBJECTS:${program}>)
    set_target_properties(${program}-${name} PROPERTIES OUTPUT_NAME ${program} LINKER_LANGUAGE CXX)
    target_link_libraries(${program}-${name} PRIVATE ${link_words} ${runtime} GTest::gmock_main)
    add_dependencies(${program}-${name} epl_sanitizer_options)
    add_dependencies(sanitize-${name} ${program}-${name})
  endforeach()

  list(JOIN link_words " " link_words)
  file(READ epl-translate.in script)
  string(CONFIGURE "${script}" script @ONLY)
  file(GENERATE OUTPUT ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/epl-translate CONTENT "${script}"
       FILE_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE)
endfunction()
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS epl-translate.in)

add_sanitized_runtime(address -fsanitize=address,undefined)
# The first definition of createDevice holds.
target_link_options(epl_runtime_address PRIVATE LINKER:-z,muldefs $<TARGET_OBJECTS:epl_guarded_device>)
set_property(TARGET epl_runtime_address PROPERTY LINK_DEPENDS $<TARGET_OBJECTS:epl_guarded_device>)
add_dependencies(epl_runtime_address epl_guarded_device)

# Archer tells TSan of OpenMP's barriers.
if(EPL_ARCHER_LIBRARY)
  add_sanitized_runtime(thread -fsanitize=thread
                        -Wl,--undefined=ompt_start_tool,--export-dynamic-symbol=ompt_start_tool ${EPL_ARCHER_LIBRARY})
endif()
