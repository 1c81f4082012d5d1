epl_add_library(epl_codegen
  Arithmetic.cpp
  CPU/Compile.cpp
  CPU/EmitKernel.cpp
  CPU/Link.cpp
  CPU/LowerLibraryCalls.cpp
  CPU/RunTool.cpp
  CPU/TranslateKernels.cpp
  CPU/WidenLibraryCalls.cpp
  CUDA/Blocks.cpp
  CUDA/Compile.cpp
  CUDA/EmitKernel.cpp
  CUDA/LowerKernels.cpp
  CUDA/Toolkit.cpp
  Fusion/Cost.cpp
  Fusion/Emitter.cpp
  Fusion/Index.cpp
  Fusion/Loops.cpp
  Fusion/Scalar.cpp
  Fusion/Schedule.cpp
  Fusion/ShareMemory.cpp
  Fusion/Storage.cpp
  LowerCommunication.cpp
  LowerLoops.cpp
  LowerRuntime.cpp
  LowerSums.cpp
  LowerToExec.cpp
  Lowering.cpp
  Manifest.cpp
  Pipeline.cpp
  PlanMemory.cpp
  SplitReductions.cpp
  LINK epl_transforms)
set_property(SOURCE CPU/Link.cpp PROPERTY COMPILE_DEFINITIONS EPL_CXX_COMPILER="${CMAKE_CXX_COMPILER}")
set_property(SOURCE CUDA/Toolkit.cpp PROPERTY COMPILE_DEFINITIONS EPL_CUDA_ROOT="${EPL_CUDA_ROOT}")
