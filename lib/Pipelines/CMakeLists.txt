epl_add_library(epl_pipelines Parallelize.cpp LINK epl_planner)
