#pragma once

#include <cstdint>

/// What the graph reader refuses. docs/graph-format.md lists them for users.
namespace samebits::limits {

inline constexpr int64_t fileBytes = 16 << 20;
inline constexpr int jsonValues = 1 << 18;
inline constexpr int jsonNesting = 32;
inline constexpr int inputs = 4096;
inline constexpr int nodes = 4096;
inline constexpr int nameBytes = 1024;
inline constexpr int rank = 8;
inline constexpr int64_t elements = int64_t{1} << 56;
inline constexpr int headSize = 576; ///< `sb_zeros` in the CDNA prelude must be as long.
inline constexpr int64_t blockSize = 1 << 30;
inline constexpr int64_t keyBlock = 1 << 14;
inline constexpr int expressionNesting = 200;
inline constexpr int64_t rangeLength = 1 << 14;
/// Counted with reductions unrolled.
inline constexpr int64_t expressionTerms = 1 << 18;
inline constexpr int64_t graphTerms = 1 << 20;

} // namespace samebits::limits
