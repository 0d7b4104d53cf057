#pragma once

#include "passes/tiling/plan_builder.h"
#include "passes/tiling/tiles.h"

namespace samebits::passes {

/// The gradient of a key or a value, to whose rows any workgroup may add the rows of a tile.
///
/// It works as a ScatteredSum does, but for two things that spare most of its atomics' time. All columns of a
/// row share one scale, so the first pass costs one atomic a row. And the sums lie so that those of one
/// instruction are neighbours.
class KeySums {
public:
  /// Clears the sums. `result` is by head, and lists name `block` neighbouring keys at a time.
  KeySums(PlanBuilder& plan, const View& result, attn::Order order, int64_t block);

  struct Row {
    Scalars indices; ///< In `result`.
    Scalar takesPart;
  };

  /// Inside the kernel of one of ScatteredSum::passesFor. `rowAt` takes an element of `rows`.
  void add(int pass, Tiles& tiles, Value terms, Value rows, Scalar firstColumn,
           function_ref<Row(Scalar)> rowAt) const;
  /// Writes the result.
  void finish() const;

private:
  Scalars placeOf(ArrayRef<Scalar> row, Scalar column) const;

  PlanBuilder* plan;
  View result;
  int run; ///< The keys whose sums alternate.
  View sums;
  std::optional<View> peaks;
};

} // namespace samebits::passes
