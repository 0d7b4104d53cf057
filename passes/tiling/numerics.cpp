#include "passes/tiling/numerics.h"

#include "ir/attn.h"
#include "ir/tile.h"

namespace samebits::passes {

int stagedBytes(Type element, int headSize, int valueSize) {
  return static_cast<int>(llvm::PowerOf2Ceil(headSize) + llvm::PowerOf2Ceil(valueSize)) *
         tile::bytesOf(element);
}

Numerics Numerics::of(const Target& target, Type element, int headSize, int valueSize) {
  const int widest = element.isF32() ? 64 : target.widestKeyTile;
  const int keyTile = headSize > attn::widestSum                         ? 32
                      : stagedBytes(element, headSize, valueSize) <= 512 ? widest
                                                                         : widest / 2;
  // Each lane classifies one tile of a segment.
  auto segmentOf = [&](int tile) { return std::min(2048, tile * target.waveSize); };
  // The headroom is far from f16's limit, also where a huge reference makes the test coarse. bf16 has the
  // range for more, which spares a rising bias such as ALiBi most of its rescaling.
  return {.keyTile = keyTile,
          .keySegment = segmentOf(keyTile),
          .querySegment = segmentOf(std::max(keyTile / 2, 32)),
          .sweepsInPart = 8,
          .headroom = element.isBF16() ? 24.0 : 6.0,
          .largestOffset = element.isF32() ? 16.0 : 4096.0};
}

} // namespace samebits::passes
