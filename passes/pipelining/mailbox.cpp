#include "passes/pipelining/mailbox.h"

namespace samebits::passes {

static constexpr int wordBytes = 4;

Mailbox::Mailbox(tile::DrawOp draw, int offset)
    : types(draw.getResultTypes()), offset(static_cast<int>(llvm::alignTo(offset, tile::vectorBytes))) {
  for (const Type type : types)
    placeBytes += type.isInteger(64) ? 2 * wordBytes : wordBytes;
  placeBytes = static_cast<int>(llvm::alignTo(placeBytes, tile::vectorBytes));
  signals.offset = this->offset + signals.depth * placeBytes;
}

void Mailbox::post(Scalar use, function_ref<Values()> find) const {
  Emitter& emit = use.emitter();
  signals.awaitRoom(use);
  Scalars words;
  for (const Scalar value : emit.wrap(find())) {
    words.push_back(value.i32());
    if (value.type().isInteger(64))
      words.push_back((value >> 32).i32());
  }
  emit.when(emit.emit<wave::ElectOp>(), [&] {
    for (auto [index, word] : llvm::enumerate(words))
      wave::SharedStoreOp::create(emit, (placeOf(use) + index * wordBytes).value(), word.value());
    wave::SignalOp::create(emit, signals.filled(use).value(), emit.boolean(true).value());
  });
}

Values Mailbox::receive(Scalar use) const {
  Emitter& emit = use.emitter();
  signals.awaitFilled(use);
  int index = 0;
  auto nextWord = [&] {
    return emit.emit<wave::UniformOp>(
        emit.emit<wave::SharedLoadOp>(Type(emit.getI32Type()), placeOf(use) + index++ * wordBytes));
  };
  Values values;
  for (const Type type : types) {
    const Scalar low = nextWord();
    values.push_back(type.isInteger(64) ? emit.emit<wave::JoinWordsOp>(low, nextWord()) : low.to(type));
  }
  wave::MeetLanesOp::create(emit);
  wave::SignalOp::create(emit, signals.drained(use).value(), emit.emit<wave::ElectOp>().value());
  return values;
}

} // namespace samebits::passes
