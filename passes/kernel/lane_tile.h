#pragma once

#include "ir/layout.h"

// One lane's view of the tiles, for the lowering to wave level.
namespace samebits::passes {

/// The elements of a register tile that one lane holds, in the order of `elementsOf`. Each register has
/// one element, two 16-bit floats, or four of fp8.
struct LaneTile {
  tile::RegistersType type;
  Scalars registers;

  int perRegister() const;
  /// The number of the element at `position`; an axis of one element is broadcast.
  int indexOf(Position position) const;
  Scalar at(Position position) const { return registers[indexOf(position) / perRegister()]; }
  /// The elements at `positions` as one integer, or a vector of i32, as memory would hold them.
  Scalar gather(ArrayRef<Position> positions) const;
  /// Sets the elements from `first` on to what a load of words gave.
  void put(Position first, Scalar words);
};

tile::RegistersType withLayout(tile::RegistersType type, const RegisterLayout& layout);
/// How many elements, from the first on, lie side by side in a row.
int columnRunOf(tile::RegistersType type);

/// A vector of `scalars`, or the only one.
Scalar pack(ArrayRef<Scalar> scalars);
Scalars unpack(Scalar packed);
/// The type of `bytes` of memory, at least a word.
Type wordsType(Emitter& emit, int bytes);
/// Adds what a load of words gave to the registers of a tile of `element`.
void appendWords(Scalars& registers, Type element, Scalar words);

/// The addresses at which a lane reads or writes a shared tile, when lanes start at `threads`.
class SharedAddresses {
public:
  SharedAddresses(tile::SharedType type, Scalar base, ArrayRef<Position> threads);

  /// Of the element at `position` from the lane's start.
  Scalar at(Position position);
  /// Appends the elements at `positions` to `registers`, with loads as wide as the layout allows.
  void load(ArrayRef<Position> positions, Scalars& registers);

private:
  SharedLayout layout;
  Type element;
  Scalar base;
  Scalar laneOffset;
  int laneBits = 0; ///< The bits of an offset that can differ between lanes.
  DenseMap<int, Scalar> starts;
};

} // namespace samebits::passes
