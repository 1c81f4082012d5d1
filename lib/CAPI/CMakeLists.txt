epl_add_library(epl_capi Attributes.cpp Config.cpp Module.cpp LINK epl_dialects epl_support)
