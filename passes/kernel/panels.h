#pragma once

#include "ir/layout.h"

// The shared layouts of a target whose matrix instruction reads shared memory by itself.
namespace samebits::passes {

/// The bytes across one panel.
inline constexpr int panelWidth = 128;

/// The one layout that the instruction reads in either orientation: panels of whole rows, whose 16-byte
/// pieces are swizzled by the row's three low bits.
tile::SharedType inPanels(tile::SharedType type);
/// For a tile that `tile.column` reads: by columns, with the rows that a lane holds side by side.
tile::SharedType inColumns(tile::SharedType type, ArrayRef<Position> elementBases);

/// The shared memory that a tile of either layout takes.
int footprintOf(tile::SharedType type);

} // namespace samebits::passes
