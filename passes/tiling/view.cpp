#include "passes/tiling/view.h"

#include "ir/fp8.h"
#include "ir/tile.h"
#include "ir/wave.h"

namespace samebits::passes {

View View::contiguous(Type element, Scalar address, ArrayRef<Scalar> shape) {
  Scalars strides(shape.size());
  for (size_t axis = 0; axis < shape.size(); ++axis)
    strides[axis] = productOf(address.emitter(), shape.drop_front(axis + 1));
  return {element, address, Scalars(shape), strides, true};
}

int View::elementBytes() const {
  return tile::bytesOf(element);
}

View View::permuted(ArrayRef<int> axes) const {
  View view{element, address};
  for (const int axis : axes) {
    view.shape.push_back(shape[axis]);
    view.strides.push_back(strides[axis]);
  }
  return view;
}

View View::reindexed(ArrayRef<int64_t> steps, ArrayRef<Scalar> newShape) const {
  Scalars sums(newShape.size() + 1, address.emitter().i64(0));
  for (auto [index, step] : llvm::enumerate(steps))
    sums[index % sums.size()] = sums[index % sums.size()] + strides[index / sums.size()] * step;
  const Scalar offset = sums.front() * elementBytes();
  View view{element, address + offset, Scalars(newShape), Scalars(llvm::drop_begin(sums))};
  if (isOurs || skew.isSet())
    view.skew = isOurs ? offset : skew + offset;
  return view;
}

View View::columns(Scalar first, int64_t count) const {
  const Scalar offset = first.unsignedI64() * strides.back() * elementBytes();
  View view{element, address + offset, shape, strides};
  view.shape.back() = minOf(shape.back() - first, count);
  if (isOurs || skew.isSet())
    view.skew = isOurs ? offset : skew + offset;
  return view;
}

View View::at(Scalar index) const {
  return {element, addressOf(index), Scalars(llvm::drop_begin(shape)), Scalars(llvm::drop_begin(strides))};
}

View View::repeated(Scalar count) const {
  View view{element, address, shape, strides};
  view.shape.insert(view.shape.begin(), count);
  view.strides.insert(view.strides.begin(), address.emitter().i64(0));
  return view;
}

Scalar View::addressOf(ArrayRef<Scalar> indices) const {
  Scalar sum = address;
  for (auto [index, stride] : llvm::zip(indices, strides))
    sum = sum + index.unsignedI64() * (stride * elementBytes());
  return sum;
}

Scalar View::read(ArrayRef<Scalar> indices, Scalar guard) const {
  Emitter& emit = address.emitter();
  const bool isPlain = element.isF32() || element.isF64();
  const Type stored = isPlain ? element : emit.getIntegerType(8 * elementBytes());
  const Scalar bits = emit.emit<wave::ReadOp>(stored, addressOf(indices), guard);
  if (isShortFloat(element))
    return widenHalf(element, emit.emit<arith::ExtUIOp>(Type(emit.getI32Type()), bits), 0);
  if (isFp8(element))
    return widenByte(element, bits.i32());
  return isPlain || element.isInteger(1) ? bits.to(element) : bits.i64();
}

Scalar View::read(ArrayRef<Scalar> indices) const {
  return read(indices, address.emitter().boolean(true));
}

void View::write(ArrayRef<Scalar> indices, Scalar value) const {
  Emitter& emit = address.emitter();
  if (element.isF64())
    value = value.to(element).bitcast(emit.getI64Type());
  else if (!element.isF32())
    value = (isShortFloat(element) ? roundPair(element, value, value) : value)
                .to(emit.getIntegerType(8 * elementBytes()));
  wave::StoreOp::create(emit, addressOf(indices).value(), value.value());
}

Scalar productOf(Emitter& emit, ArrayRef<Scalar> factors) {
  Scalar product = emit.i64(1);
  for (const Scalar factor : factors)
    product = product * factor;
  return product;
}

} // namespace samebits::passes
