#pragma once

#include <string>

namespace samebits::inline codegen {

/// Lengthens s_nop instructions, where that gives a hazardous pair the wait states that it lacks. No code
/// moves.
///
/// LLVM counts wait states along the first path that it finds through branches, not the shortest, and so can
/// leave too few. What this cannot repair is left for the audit to refuse.
std::string addMissingWaitStates(std::string object);

/// Restores the mask of lanes ahead of the copies that LLVM has put before that, where nothing stands in the
/// way.
std::string unmaskCopies(std::string object);

} // namespace samebits::inline codegen
