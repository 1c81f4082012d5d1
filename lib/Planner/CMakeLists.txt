epl_add_library(epl_planner
  MemoryLimit.cpp
  Parallelize.cpp
  Trial.cpp
  LINK epl_codegen)
