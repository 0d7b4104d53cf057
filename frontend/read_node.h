#pragma once

#include "frontend/graph_scope.h"

namespace samebits::inline frontend {

/// Checks one entry of `nodes`, and defines its results and shape rules.
Node readNode(const Json& object, GraphScope& scope);
AttentionNode readAttention(const Json& object, GraphScope& scope);

} // namespace samebits::inline frontend
