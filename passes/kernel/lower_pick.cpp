// Moves columns within their rows. RoPE's halves and pairs lie in one lane, and cost no instruction.

#include "ir/lanes.h"
#include "passes/kernel/wave_lowering.h"

namespace samebits::passes {

void WaveLowering::lower(tile::PickOp op) {
  const LaneTile input = tileOf(op.getInput());
  const RegisterLayout layout = RegisterLayout::of(input.type);
  // The lanes of a row, each by the bits that set it apart.
  SmallVector<int> lanes{0};
  for (auto [bit, base] : llvm::enumerate(layout.threads))
    for (size_t i = 0, count = lanes.size(); base.column != 0 && i < count; ++i)
      lanes.push_back(lanes[i] | 1 << bit);
  auto firstColumnOf = [&](int lane) { return combine(layout.threads, lane).column; };
  const Scalar ownLane = thread() & lanes.back();
  const Scalar firstLane = thread() & (target.waveSize - 1 - lanes.back());

  lowered[op] = llvm::map_to_vector(elementsOf(op.getType()), [&](Position at) {
    Scalar picked;
    for (const int lane : lanes) {
      const int column = op.getColumns()[at.column | firstColumnOf(lane)];
      const int holder = *llvm::find_if(
          lanes, [&](int each) { return firstColumnOf(each) == (column & firstColumnOf(lanes.back())); });
      Scalar element = input.at({at.row, column});
      if (holder != lane)
        element = fromLane(element, firstLane + holder);
      picked = picked.isSet() ? choose(eq(ownLane, lane), element, picked) : element;
    }
    return picked;
  });
}

void WaveLowering::lower(tile::JoinOp op) {
  Scalars registers;
  for (const Value input : op.getInputs())
    llvm::append_range(registers, lowered.at(input));
  lowered[op] = registers;
}

} // namespace samebits::passes
