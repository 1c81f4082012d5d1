add_subdirectory(epl-interpret)
add_subdirectory(epl-opt)
add_subdirectory(epl-probe)
add_subdirectory(epl-translate)
# Both start it, where no cluster.spec is given.
add_dependencies(epl-opt epl-probe)
add_dependencies(epl-translate epl-probe)
