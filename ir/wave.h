#pragma once

#include "ir/mlir.h"

#include "ir/wave_dialect.h.inc"
#define GET_OP_CLASSES
#include "ir/wave_ops.h.inc"
