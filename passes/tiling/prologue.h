#pragma once

#include "passes/tiling/plan_builder.h"
#include "passes/tiling/tiles.h"

#include <memory>

namespace samebits::passes {

struct QueryBlock;

/// The map, if there is one, that an attention computes in place of loading its query: RoPE, say.
class Prologue {
public:
  /// Whether the attentions that read `map` compute it, directly or for another map, so that it needs no
  /// memory.
  static bool takes(const Target& target, attn::MapOp map);

  /// For such a map: a view with no memory, whose rows are padded as AlignedRows would pad them.
  static View standIn(PlanBuilder& plan, attn::MapOp map);

  Prologue(PlanBuilder& plan, Value query);

  bool exists() const { return static_cast<bool>(step); }
  /// In a kernel: the tile that a load of the block's rows would give.
  Value compute(Tiles& tiles, const QueryBlock& own) const;
  /// One element, unrounded. `row` indexes a view by head.
  Scalar computeAt(ArrayRef<Scalar> row, Scalar column) const;

private:
  class Step;

  std::shared_ptr<const Step> step;
};

} // namespace samebits::passes
