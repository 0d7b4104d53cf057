#include "passes/kernel/lane_tile.h"

#include "ir/fp8.h"

namespace samebits::passes {

int LaneTile::perRegister() const {
  return isFp8(type.getElementType()) ? 4 : isShortFloat(type.getElementType()) ? 2 : 1;
}

int LaneTile::indexOf(Position position) const {
  const ArrayRef<int> rows = type.getLayout().getElementRows();
  const ArrayRef<int> columns = type.getLayout().getElementColumns();
  int index = 0;
  for (size_t bit = 0; bit < rows.size(); ++bit)
    if ((position.row & rows[bit]) != 0 || (position.column & columns[bit]) != 0)
      index |= 1 << bit;
  return index;
}

Scalar LaneTile::gather(ArrayRef<Position> positions) const {
  Emitter& emit = registers.front().emitter();
  if (perRegister() == 1)
    return pack(llvm::map_to_vector(
        positions, [&](Position position) { return at(position).bitcast(emit.getI32Type()); }));

  Scalars words;
  for (; !positions.empty(); positions = positions.drop_front(2)) {
    const int low = indexOf(positions[0]);
    const int high = indexOf(positions[1]);
    words.push_back(low % 2 == 0 && high == low + 1
                        ? at(positions[0])
                        : emit.emit<wave::JoinHalvesOp>(at(positions[0]), at(positions[1]), uint32_t(low % 2),
                                                        uint32_t(high % 2)));
  }
  return pack(words);
}

void LaneTile::put(Position first, Scalar words) {
  Scalars loaded;
  appendWords(loaded, type.getElementType(), words);
  llvm::copy(loaded, registers.begin() + indexOf(first) / perRegister());
}

tile::RegistersType withLayout(tile::RegistersType type, const RegisterLayout& layout) {
  return tile::RegistersType::get(type.getContext(), type.getRows(), type.getColumns(), type.getElementType(),
                                  layout.toAttribute(type.getContext()));
}

int columnRunOf(tile::RegistersType type) {
  int run = 1;
  for (const int column : type.getLayout().getElementColumns().asArrayRef()) {
    if (column != run)
      break;
    run *= 2;
  }
  return run;
}

Scalar pack(ArrayRef<Scalar> scalars) {
  if (scalars.size() == 1)
    return scalars.front();
  const Type type = mlir::VectorType::get(std::ssize(scalars), scalars.front().type());
  return scalars.front().emitter().emit<wave::PackOp>(type, valuesOf(scalars));
}

Scalars unpack(Scalar packed) {
  auto vector = dyn_cast<mlir::VectorType>(packed.type());
  if (!vector)
    return {packed};
  return llvm::map_to_vector(llvm::seq<uint32_t>(vector.getNumElements()), [&](uint32_t index) {
    return packed.emitter().emit<wave::ExtractOp>(vector.getElementType(), packed, index);
  });
}

Type wordsType(Emitter& emit, int bytes) {
  return bytes <= 4 ? Type(emit.getI32Type()) : Type(mlir::VectorType::get(bytes / 4, emit.getI32Type()));
}

void appendWords(Scalars& registers, Type element, Scalar words) {
  for (const Scalar word : unpack(words))
    registers.push_back(element.isF32() ? word.bitcast(element) : word);
}

SharedAddresses::SharedAddresses(tile::SharedType type, Scalar base, ArrayRef<Position> threads)
    : layout(SharedLayout::of(type)), element(type.getElementType()), base(base) {
  SmallVector<int> offsets;
  for (const Position thread : threads) {
    offsets.push_back(layout.offsetOf(thread) * tile::bytesOf(element));
    laneBits |= offsets.back();
  }
  laneOffset = combine(offsets, base.emitter().emit<wave::ThreadOp>());
}

Scalar SharedAddresses::at(Position position) {
  // XOR is addition for the bits that no lane has, and an added constant is free in the instruction.
  // Left visible, the toolchain would move it out of the loop instead, into a register of its own.
  const int offset = layout.offsetOf(position) * tile::bytesOf(element);
  Scalar& start = starts[offset & laneBits];
  if (!start.isSet())
    start = base.emitter().emit<wave::OpaqueOp>(base + (laneOffset ^ (offset & laneBits)));
  return start + (offset & ~laneBits);
}

void SharedAddresses::load(ArrayRef<Position> positions, Scalars& registers) {
  Emitter& emit = base.emitter();
  const int bytes = tile::bytesOf(element);
  size_t run = 1;
  while (run * bytes < tile::vectorBytes && run < positions.size() &&
         std::cmp_equal(layout.offsetOf(positions[run] ^ positions[0]), run))
    run *= 2;
  for (size_t first = 0; first < positions.size(); first += run)
    appendWords(
        registers, element,
        emit.emit<wave::SharedLoadOp>(wordsType(emit, static_cast<int>(run) * bytes), at(positions[first])));
}

} // namespace samebits::passes
