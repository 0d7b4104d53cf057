#include "passes/kernel/panels.h"

namespace samebits::passes {

static tile::SharedType withLayout(tile::SharedType type, const SharedLayout& layout) {
  return tile::SharedType::get(type.getContext(), type.getRows(), type.getColumns(), type.getElementType(),
                               layout.toAttribute(type.getContext()));
}

tile::SharedType inPanels(tile::SharedType type) {
  const int across = panelWidth / tile::bytesOf(type.getElementType());
  const int piece = tile::vectorBytes / tile::bytesOf(type.getElementType());
  SharedLayout layout;
  for (int row = 1; row < type.getRows(); row *= 2)
    layout.rows.push_back(row * across ^ row * piece % across);
  for (int column = 1; column < std::max(type.getColumns(), across); column *= 2)
    layout.columns.push_back(column < across ? column : column * type.getRows());
  return withLayout(type, layout);
}

tile::SharedType inColumns(tile::SharedType type, ArrayRef<Position> elementBases) {
  auto isInLane = [&](int row) {
    return llvm::any_of(elementBases, [&](Position base) { return base.column == row; });
  };
  const int run = tile::vectorBytes / tile::bytesOf(type.getElementType());
  int inRun = 1;
  int beyond = run;
  SharedLayout layout;
  for (int row = 1; row < type.getRows(); row *= 2) {
    int& next = isInLane(row) && inRun < run ? inRun : beyond;
    layout.rows.push_back(std::exchange(next, 2 * next));
  }
  for (int column = 1; column < type.getColumns(); column *= 2)
    layout.columns.push_back(column * type.getRows());
  return withLayout(type, layout);
}

int footprintOf(tile::SharedType type) {
  const int rowBytes = type.getColumns() * tile::bytesOf(type.getElementType());
  const bool hasPanels = SharedLayout::of(type).columns.front() == 1;
  return type.getRows() * (hasPanels ? static_cast<int>(llvm::alignTo(rowBytes, panelWidth)) : rowBytes);
}

} // namespace samebits::passes
