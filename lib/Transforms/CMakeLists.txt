epl_add_library(epl_transforms
  Differentiate/Backward.cpp
  Differentiate/Differentiate.cpp
  Differentiate/Update.cpp
  Partition/AxisPlan.cpp
  Partition/BucketGradients.cpp
  Partition/InsertCollectives.cpp
  Partition/Localize.cpp
  Partition/MaskPadding.cpp
  Partition/PropagateLayouts.cpp
  Pipeline.cpp
  Prepare/Configure.cpp
  Prepare/Decompose.cpp
  Prepare/DeriveEvaluation.cpp
  LINK epl_dialects)
