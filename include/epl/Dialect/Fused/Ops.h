// The fused dialect: tensor operations that the back end selects for a target.

#ifndef EPL_DIALECT_FUSED_OPS_H
#define EPL_DIALECT_FUSED_OPS_H

#include "epl/Dialect/NN/Ops.h"

#include "epl/Dialect/Fused/Dialect.h.inc"
#include "epl/Dialect/Fused/Enums.h.inc"

#define GET_OP_CLASSES
#include "epl/Dialect/Fused/Ops.h.inc"

#endif // EPL_DIALECT_FUSED_OPS_H
