#include "ir/layout.h"

namespace samebits::inline ir {

static SmallVector<int> project(ArrayRef<Position> bases, int Position::* axis) {
  return llvm::map_to_vector(bases, [&](Position base) { return base.*axis; });
}

Position combine(ArrayRef<Position> bases, unsigned number) {
  Position sum;
  for (auto [bit, base] : llvm::enumerate(bases))
    if (number >> bit & 1)
      sum = sum ^ base;
  return sum;
}

Scalar combine(ArrayRef<int> bases, Scalar number) {
  // Bits that move by the same distance move together.
  std::map<int, int> maskByDistance;
  for (auto [from, base] : llvm::enumerate(bases))
    for (int to = 0; base >> to; ++to)
      if (base >> to & 1)
        maskByDistance[to - static_cast<int>(from)] |= 1 << from;
  Scalar sum = number.emitter().i32(0);
  for (auto [distance, mask] : maskByDistance)
    sum = sum ^ (distance < 0 ? shiftRightUnsigned(number & mask, -distance) : (number & mask) << distance);
  return sum;
}

RegisterLayout RegisterLayout::of(tile::RegistersType type) {
  auto zip = [](ArrayRef<int> rows, ArrayRef<int> columns) {
    Bases bases;
    for (auto [row, column] : llvm::zip_equal(rows, columns))
      bases.push_back({row, column});
    return bases;
  };
  const tile::RegisterLayoutAttr layout = type.getLayout();
  return {zip(layout.getElementRows(), layout.getElementColumns()),
          zip(layout.getThreadRows(), layout.getThreadColumns())};
}

tile::RegisterLayoutAttr RegisterLayout::toAttribute(mlir::MLIRContext* context) const {
  auto array = [&](ArrayRef<Position> bases, int Position::* axis) {
    return mlir::DenseI32ArrayAttr::get(context, project(bases, axis));
  };
  return tile::RegisterLayoutAttr::get(context, array(elements, &Position::row),
                                       array(elements, &Position::column), array(threads, &Position::row),
                                       array(threads, &Position::column));
}

Scalar RegisterLayout::rowOf(Scalar thread) const {
  return combine(project(threads, &Position::row), thread);
}

Scalar RegisterLayout::columnOf(Scalar thread) const {
  return combine(project(threads, &Position::column), thread);
}

SmallVector<Position> elementsOf(tile::RegistersType type) {
  const Bases bases = RegisterLayout::of(type).elements;
  SmallVector<Position> elements;
  for (unsigned number = 0; number < 1U << bases.size(); ++number)
    if (const Position position = combine(bases, number); position.column < type.getColumns())
      elements.push_back(position);
  return elements;
}

SharedLayout SharedLayout::of(tile::SharedType type) {
  return {SmallVector<int>(type.getLayout().getRows().asArrayRef()),
          SmallVector<int>(type.getLayout().getColumns().asArrayRef())};
}

tile::SharedLayoutAttr SharedLayout::toAttribute(mlir::MLIRContext* context) const {
  return tile::SharedLayoutAttr::get(context, mlir::DenseI32ArrayAttr::get(context, rows),
                                     mlir::DenseI32ArrayAttr::get(context, columns));
}

int SharedLayout::offsetOf(Position position) const {
  int offset = 0;
  for (auto [bit, base] : llvm::enumerate(rows))
    offset ^= position.row >> bit & 1 ? base : 0;
  for (auto [bit, base] : llvm::enumerate(columns))
    offset ^= position.column >> bit & 1 ? base : 0;
  return offset;
}

Bases longestRun(const SharedLayout& layout, ArrayRef<Position> elements, int elementBytes) {
  Bases run;
  for (int offset = 1; offset * elementBytes < tile::vectorBytes; offset *= 2) {
    const auto* next =
        llvm::find_if(elements, [&](Position base) { return layout.offsetOf(base) == offset; });
    if (next == elements.end())
      break;
    run.push_back(*next);
  }
  return run;
}

} // namespace samebits::inline ir
