file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
epl_add_library(epl_dialects ${sources} LINK epl_support)
