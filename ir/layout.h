#pragma once

#include "ir/emitter.h"
#include "ir/position.h"
#include "ir/tile.h"

// Every layout is linear over bits: a number's image is the XOR of the images of its set bits.
//
// Take a 4 by 8 tile over 8 threads, with elements {(0,1), (0,2)} and threads {(0,4), (1,0), (2,0)}.
// Element 3 of thread 5 is (0,1) ^ (0,2) ^ (0,4) ^ (2,0): row 2, column 7. A shared layout with rows
// {8, 20} and columns {1, 2, 4} keeps it at offset 20 ^ 1 ^ 2 ^ 4 = 19. The 4 in row bit 1 is a swizzle:
// rows 2 and 3 have their halves exchanged, which moves them to other banks.
namespace samebits::inline ir {

using Bases = SmallVector<Position>;

/// The XOR of the bases that the bits of `number` pick.
Position combine(ArrayRef<Position> bases, unsigned number);
/// The same for integer bases, and a number that is known at run time only.
Scalar combine(ArrayRef<int> bases, Scalar number);

/// Which thread holds which element. A thread bit with a zero base holds a copy.
struct RegisterLayout {
  Bases elements;
  Bases threads;

  static RegisterLayout of(tile::RegistersType type);
  tile::RegisterLayoutAttr toAttribute(mlir::MLIRContext* context) const;

  Scalar rowOf(Scalar thread) const;
  Scalar columnOf(Scalar thread) const;
};

/// Where each thread's elements lie, relative to its first. Columns past the tile's own are left out,
/// which lets a width that is no power of two use the layout of the next one.
SmallVector<Position> elementsOf(tile::RegistersType type);

/// Where each element of a shared tile is kept, in elements.
struct SharedLayout {
  SmallVector<int> rows;
  SmallVector<int> columns;

  static SharedLayout of(tile::SharedType type);
  tile::SharedLayoutAttr toAttribute(mlir::MLIRContext* context) const;

  int offsetOf(Position position) const;
  int elementCount() const { return 1 << (rows.size() + columns.size()); }
};

/// The longest run of a thread's `elements` that `layout` keeps together, up to 16 bytes.
Bases longestRun(const SharedLayout& layout, ArrayRef<Position> elements, int elementBytes);

} // namespace samebits::inline ir
