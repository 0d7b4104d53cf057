#pragma once

#include <string>
#include <string_view>

namespace samebits::emulator {

/// The code object of a kernel `test(in, out)` with 4 KiB of LDS. Its body starts with `in` in s[4:5], `out`
/// in s[6:7], the workgroup's number in s2, the thread's in v0, and four times that in v1. A semicolon ends a
/// line.
std::string assemble(std::string_view target, std::string_view body);

} // namespace samebits::emulator
