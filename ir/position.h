#pragma once

namespace samebits::inline ir {

/// A place in a tile, or the step that one bit of a layout stands for.
struct Position {
  int row = 0;
  int column = 0;

  Position operator^(Position other) const { return {row ^ other.row, column ^ other.column}; }
  bool operator==(const Position&) const = default;
  Position transposed() const { return {column, row}; }
};

} // namespace samebits::inline ir
