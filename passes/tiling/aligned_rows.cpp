#include "passes/tiling/aligned_rows.h"

namespace samebits::passes {

static Scalar isUsable(const View& view, int rowAxis, AlignedRows::Axes axes) {
  const int perVector = tile::vectorBytes / view.elementBytes();
  Scalar usable = eq(view.shape.back() % perVector, 0);
  if (view.isOurs)
    return usable;
  // The workspace's size must not depend on its address.
  usable = usable && eq(view.strides.back(), 1) &&
           eq((view.skew.isSet() ? view.skew : view.address) & (tile::vectorBytes - 1), 0);
  for (int axis = 0; axis + 1 < view.rank(); ++axis) {
    const Scalar stride = view.strides[axis];
    Scalar fits = eq(stride & (perVector - 1), 0);
    if (axis == rowAxis)
      fits = fits && stride >= view.shape.back() && stride <= maxPitch / view.elementBytes();
    if (axes == AlignedRows::Flattened && axis < rowAxis)
      fits = fits && eq(stride, view.strides[axis + 1] * view.shape[axis + 1]);
    // The stride of an axis of one element means nothing, unless it sets the pitch of a window.
    usable =
        usable && (axis == rowAxis || axes == AlignedRows::Flattened ? fits : fits || view.shape[axis] <= 1);
  }
  return usable;
}

AlignedRows::AlignedRows(PlanBuilder& plan, const View& given, int rowAxis, Axes axes)
    : plan(plan), given(given), needsCopy(!isUsable(given, rowAxis, axes)) {
  Scalars shape = given.shape;
  shape.back() = roundUp(shape.back(), tile::vectorBytes / given.elementBytes());
  padded = plan.allocateIf(needsCopy, given.element, shape);

  view = {given.element, choose(needsCopy, padded.address, given.address), shape};
  for (auto [ours, theirs] : llvm::zip_equal(padded.strides, given.strides))
    view.strides.push_back(choose(needsCopy, ours, theirs));
  view.strides.back() = plan.emit.i64(1);
  if (axes == Flattened) {
    view.strides = {given.rank() > 1 ? view.strides[rowAxis] : shape.back(), view.strides.back()};
    view.shape = {productOf(plan.emit, ArrayRef(shape).drop_back()), shape.back()};
  }
}

AlignedRows& AlignedRows::copyIn() {
  if (needsCopy.constant() != 0)
    plan.copy(needsCopy, given, padded);
  return *this;
}

void AlignedRows::copyOut() {
  if (needsCopy.constant() != 0)
    plan.copy(needsCopy, padded, given);
}

} // namespace samebits::passes
