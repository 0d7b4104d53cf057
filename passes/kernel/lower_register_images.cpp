// The lowering of the ops that put registers in shared memory as they stand, in no layout of rows or columns.

#include "ir/wave.h"
#include "passes/kernel/layouts.h"
#include "passes/kernel/wave_lowering.h"

namespace samebits::passes {
namespace {

/// A lane's registers go in pieces, each beside the same piece of the other lanes, so no bank conflicts.
/// Lanes that hold copies of one another share a slot.
class RegisterImage {
public:
  /// Of as many rows as fill `bytes`.
  RegisterImage(tile::RegistersType type, int offset, int bytes, Scalar thread)
      : type(type), offset(offset), isPartial(bytes < bytesOf(type)) {
    SmallVector<int> bases;
    for (int next = 1; const Position base : RegisterLayout::of(type).threads)
      bases.push_back(base == Position() ? 0 : std::exchange(next, 2 * next));
    slot = combine(bases, thread);
    laneBytes = static_cast<int>(elementsOf(type).size()) * tile::bytesOf(type.getElementType());
    slots = bytes / laneBytes;
    pieceBytes = std::min(laneBytes, tile::vectorBytes);
  }

  void write(ArrayRef<Scalar> registers) const {
    Emitter& emit = slot.emitter();
    for (int done = 0; done < laneBytes; done += pieceBytes) {
      const Scalars words = llvm::map_to_vector(registers.slice(done / 4, pieceBytes / 4),
                                                [&](Scalar word) { return word.bitcast(emit.getI32Type()); });
      wave::SharedStoreOp::create(emit, (slot * pieceBytes + (offset + done * slots)).value(),
                                  pack(words).value());
    }
  }

  /// What the lane in this one's place has written, in one of so many equal parts of the rows.
  Scalars read(int part = 0, int parts = 1) const {
    Emitter& emit = slot.emitter();
    const int inPart = slots / parts;
    const Scalar start =
        emit.emit<wave::OpaqueOp>((parts == 1 && !isPartial ? slot : slot % inPart) * pieceBytes);
    Scalars registers;
    for (int done = 0; done < laneBytes; done += pieceBytes)
      appendWords(
          registers, type.getElementType(),
          emit.emit<wave::SharedLoadOp>(wordsType(emit, pieceBytes),
                                        start + (offset + done * slots + part * inPart * pieceBytes)));
    return registers;
  }

private:
  tile::RegistersType type;
  int offset;
  bool isPartial;
  int slots;
  Scalar slot;
  int laneBytes;
  int pieceBytes;
};

} // namespace

void WaveLowering::lower(tile::ShareOp op) {
  SmallVector<RegisterImage> images;
  for (int end = static_cast<int>(op.getOffset()); const Value input : op.getInputs()) {
    const int bytes = bytesOf(tile::typeOf(input));
    images.emplace_back(tile::typeOf(input), std::exchange(end, end + bytes), bytes, thread())
        .write(lowered.at(input));
  }
  if (target.copiesAsynchronously) // The producer takes no part.
    wave::MeetGroupOp::create(emit);
  else
    wave::BarrierOp::create(emit);
  for (auto [index, output] : llvm::enumerate(op.getOutputs()))
    lowered[output] =
        images[index % images.size()].read(static_cast<int>(index / images.size()), op.getWaves());
}

void WaveLowering::lower(tile::BroadcastOp op) {
  const int threads = tile::typeOf(op.getResult(0)).getRows() / target.rowsPerWave * target.waveSize;
  SmallVector<RegisterImage> images;
  for (int end = 0; const Value input : op.getInputs()) {
    const int bytes = broadcastBytesOf(target, tile::typeOf(input));
    images.emplace_back(tile::typeOf(input), std::exchange(end, end + bytes), bytes, thread());
  }
  wave::MeetGroupsOp::create(emit, threads); // All have read the last ones.
  emit.when(emit.emit<wave::UniformOp>(thread()) < target.wavesPerProduct * target.waveSize, [&] {
    for (auto [image, input] : llvm::zip_equal(images, op.getInputs()))
      image.write(lowered.at(input));
  });
  wave::MeetGroupsOp::create(emit, threads);
  for (auto [image, output] : llvm::zip_equal(images, op.getOutputs()))
    lowered[output] = image.read();
}

void WaveLowering::lower(tile::SpillOp op) {
  const tile::RegistersType type = op.getTile().getType();
  RegisterImage(type, static_cast<int>(op.getOffset()), bytesOf(type), thread())
      .write(lowered.at(op.getTile()));
}

void WaveLowering::lower(tile::ReloadOp op) {
  lowered[op] =
      RegisterImage(op.getType(), static_cast<int>(op.getOffset()), bytesOf(op.getType()), thread()).read();
}

} // namespace samebits::passes
