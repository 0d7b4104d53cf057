#pragma once

#include "passes/tiling/plan_builder.h"
#include "passes/tiling/tiles.h"

#include <llvm/ADT/SetVector.h>

namespace samebits::passes {

/// The map, if there is one, that a matrix kernel applies to its result before it stores that.
class Epilogue {
public:
  Epilogue(PlanBuilder& plan, Value result, Value lse = {});

  bool exists() const { return static_cast<bool>(map); }
  /// The tensor that the kernel writes.
  Value stored() const { return map ? map->getResult(0) : result; }
  /// The other tensors of the result's shape that the map reads.
  ArrayRef<Value> operands() const { return others.getArrayRef(); }

  /// `known` holds the element of the result, unrounded, that of `lse`, and one of each operand.
  Scalar apply(ArrayRef<Scalar> known, ArrayRef<Scalar> row, Scalar column);

  struct Known {
    Value result;
    Value lse; ///< Null for a node that has none.
    Values operands;
  };

  /// `indicesOf` turns an element of `rows` into the indices of a row that exists.
  Value apply(Tiles& tiles, const Known& known, Value rows, Scalar firstColumn,
              function_ref<Scalars(Scalar row)> indicesOf);

private:
  PlanBuilder& plan;
  Value result;
  Value lse;
  attn::MapOp map;
  llvm::SetVector<Value> others;
};

} // namespace samebits::passes
