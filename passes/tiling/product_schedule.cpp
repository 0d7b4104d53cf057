#include "passes/tiling/product_schedule.h"

#include "ir/tile.h"
#include "passes/tiling/tiles.h"

namespace samebits::passes {

/// What a compute unit could fetch in the time of one more launch.
static constexpr int launchBytes = 60'000;
/// What an element of a part's sum costs to store and to add, as bytes fetched.
static constexpr int partSumBytes = 72;
/// With all of them fetching, a byte from memory takes as long as so many from the cache.
static constexpr int memoryCost = 3;

Scalar ProductSchedule::costOf(const Target& target, const ProductSize& size) const {
  const Scalar parts = ceilDiv(size.depth, size.partLength);
  const Scalar down = roundUp(ceilDiv(size.rows, rows), multicasts ? 2 : 1) * size.groups;
  const Scalar items = down * ceilDiv(size.columns, width) * (splitsDepth ? parts : parts.emitter().i64(1));
  const Scalar rowBytes = (splitsDepth ? size.partLength : size.depth) * size.elementBytes;
  // As measured on an H100 and an H200, where wide blocks gain less than their bytes suggest.
  const Scalar fetched =
      multicasts ? parts.emitter().i64(rows / 2 + width * 11 / 8) : minOf(size.rows, rows) + width;
  const Scalar own = ceilDiv(items, target.computeUnits) * fetched * rowBytes;
  const Scalar weights = size.groups * size.columns * size.depth * size.elementBytes / target.computeUnits;
  Scalar cost = maxOf(own, weights * memoryCost) + own / 8;
  if (splitsDepth)
    cost = cost + launchBytes + size.rows * size.columns * parts * partSumBytes / target.computeUnits;
  // A step that straddles two parts could not be fetched whole.
  return tile > attn::partStep ? choose(parts <= 1 || eq(size.partLength % tile, 0), cost, INT64_MAX) : cost;
}

SmallVector<ProductSchedule> productSchedules(const Target& target, attn::MatmulOp op, bool hasEpilogue) {
  const Type element = op.getLhs().getType().getElementType();
  const bool hasParts = op.getParts() > 1;
  const bool isAsynchronous = target.multipliesAsynchronously && !element.isF32();
  const int64_t columns = op.getType().getDims().back();
  const auto widest = static_cast<int>(
      attn::isLiteral(columns) ? llvm::PowerOf2Ceil(std::clamp<int64_t>(columns, columnStep, 256)) : 256);
  SmallVector<ProductSchedule> schedules;
  auto add = [&](int waves, int width, int lines) -> ProductSchedule& {
    const int tile = lines * 128 / tile::bytesOf(element);
    return schedules.emplace_back(ProductSchedule{{.waves = waves,
                                                   .rows = waves * target.rowsPerWave,
                                                   .tile = tile,
                                                   .sweepTiles = 32,
                                                   .mayPersist = isAsynchronous,
                                                   .hasEqualItems = true},
                                                  std::min(width, widest)});
  };
  const int large = plainSchedule(target).waves;
  const int small = target.wavesPerProduct;
  // An epilogue needs the registers for its operands, and parts need them for a second sum.
  if (isAsynchronous && widest == 256 && !hasEpilogue)
    add(large, hasParts ? 192 : 256, 1).multicasts = !op.getGrouped();
  add(large, 128, 1).multicasts = isAsynchronous && !op.getGrouped();
  if (isAsynchronous) {
    if (widest > 64 && !op.getRhsByRows())
      add(large, 64, 2);
    if (widest > 64)
      add(small, 128, 1);
    // Few rows make it a read of the weight, which needs every compute unit and long steps.
    add(small, 64, 2);
    if (!op.getRhsByRows())
      add(small, columnStep, 4);
  }
  if (hasParts && !op.getGrouped()) {
    ProductSchedule& split = isAsynchronous ? add(small, 64, 1) : add(large, 128, 1);
    split.splitsDepth = true;
    split.mayPersist = false;
  }
  return schedules;
}

} // namespace samebits::passes
