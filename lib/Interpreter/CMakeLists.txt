epl_add_library(epl_interpreter
  Attention.cpp
  Composites.cpp
  Contraction.cpp
  Cursor.cpp
  Devices.cpp
  Elementwise.cpp
  Frame.cpp
  Interpreter.cpp
  Movement.cpp
  Parameters.cpp
  Reductions.cpp
  Sources.cpp
  Stage.cpp
  Tensor.cpp
  Windows.cpp
  LINK epl_dialects)
