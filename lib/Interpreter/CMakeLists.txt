file(GLOB sources CONFIGURE_DEPENDS *.cpp)
epl_add_library(epl_interpreter ${sources} LINK epl_dialects)
