epl_add_library(epl_interpreter
  Attention.cpp
  Composites.cpp
  Contraction.cpp
  Devices.cpp
  Elementwise.cpp
  Interpreter.cpp
  Movement.cpp
  Reductions.cpp
  Sources.cpp
  Tensor.cpp
  Windows.cpp
  LINK epl_dialects)
