file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
epl_add_library(epl_transforms ${sources} LINK epl_dialects)
