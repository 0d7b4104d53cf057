#pragma once

#include "support/error.h"
#include "support/spelling.h"

#include <algorithm>
#include <array>

namespace samebits {

inline constexpr std::array<std::string_view, 3> knownTargets{"gfx942", "gfx950", "sm_90"};

inline bool isAmdTarget(std::string_view target) {
  return target.starts_with("gfx");
}

inline bool isKnownTarget(std::string_view target) {
  return std::ranges::count(knownTargets, target) > 0;
}

inline void requireKnownTarget(std::string_view target) {
  if (!isKnownTarget(target))
    fail(ErrorKind::BadInput, "the target {} is not gfx942, gfx950 or sm_90{}", quote(target),
         suggestSpelling(target, {knownTargets.begin(), knownTargets.end()}));
}

} // namespace samebits
