add_subdirectory(epl-interpret)
add_subdirectory(epl-opt)
add_subdirectory(epl-translate)
