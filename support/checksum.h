#pragma once

#include <string>
#include <string_view>

namespace samebits {

/// 32 hexadecimal digits (XXH3). It finds damage, not tampering.
std::string checksumOf(std::string_view bytes);

} // namespace samebits
