#pragma once

#include "frontend/operands.h"

namespace samebits::inline frontend {

/// Reads an attention's dropout and the scales of its fp8 operands. The key's scale joins `scoreMod`.
void readWeighting(AttentionNode& node, const Fields& fields, GraphScope& scope);

} // namespace samebits::inline frontend
