epl_add_library(epl_support Config.cpp ConfigKeys.cpp Files.cpp)
