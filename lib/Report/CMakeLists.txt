epl_add_library(epl_report Html.cpp Layouts.cpp Report.cpp LINK epl_planner)
