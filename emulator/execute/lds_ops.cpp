// The ds_ instructions.
#include "emulator/execute/operation.h"
#include "emulator/execute/transfer.h"

namespace samebits::emulator {
namespace {

SAMEBITS_INLINE inline Access accessAt(const Wave& wave, AccessKind kind, uint32_t bytes, int addressRegister,
                                       uint32_t offset) {
  Access access(kind, bytes, wave.exec());
  const uint32_t* const addresses = wave.vector(addressRegister);
  SAMEBITS_EACH_LANE(lane) access.at[lane] = static_cast<uint32_t>(addresses[lane] + offset);
  return access;
}

/// One offset, or the two of ds_read2 and ds_write2.
std::vector<uint32_t> offsetsOf(const Instruction& in, uint32_t bytes) {
  if (!in.isAny({"ds_read2", "ds_write2"}))
    return {in.immediate()};
  const uint32_t unit = bytes * (in.mentions("st64") ? 64 : 1);
  return {(in.immediate() & 0xff) * unit, (in.immediate() >> 8) * unit};
}

Operation bindRead(const Instruction& in) {
  const DataShape shape = dataShapeOf(in);
  const std::vector<uint32_t> offsets = offsetsOf(in, shape.bytes);
  const int to = vectorRegister(in.operands.at(0), shape.registers() * static_cast<int>(offsets.size()));
  return [=, address = vectorRegister(in.source(0))](Wave& wave) {
    Access first = accessAt(wave, AccessKind::Read, shape.bytes, address, offsets[0]);
    wave.admitLds(first);
    // Both addresses are taken before either result, which may overwrite them, is written.
    if (offsets.size() == 2) {
      Access second = accessAt(wave, AccessKind::Read, shape.bytes, address, offsets[1]);
      wave.admitLds(second);
      loadRegisters(second, shape, wave.vector(to + shape.registers()));
    }
    loadRegisters(first, shape, wave.vector(to));
  };
}

/// Each 16 lanes read a 4 x 16 block of 16-bit elements, four lanes to a row, and each receives a column.
Operation bindTransposingRead(const Instruction& in) {
  return vectorised([offset = in.immediate(), to = vectorRegister(in.operands.at(0), 2),
                     address = vectorRegister(in.source(0))](Wave& wave) SAMEBITS_INLINE {
    if (wave.exec() != allLanes)
      wave.abort("a transposing read needs all 64 lanes enabled");
    Access access = accessAt(wave, AccessKind::Read, 8, address, offset);
    wave.admitLds(access);
    // Element [row][lane] is what that lane receives from that row of its block.
    uint16_t rows[4][waveLanes] = {};
    forEachLane(access.lanes, [&](unsigned lane) {
      std::memcpy(&rows[lane / 4 % 4][lane / 16 * 16 + lane % 4 * 4], access.host(lane), 8);
    });
    uint32_t* const result = wave.vector(to);
    SAMEBITS_EACH_LANE(lane) {
      result[lane] = rows[0][lane] | uint32_t{rows[1][lane]} << 16;
      result[waveLanes + lane] = rows[2][lane] | uint32_t{rows[3][lane]} << 16;
    }
  });
}

Operation bindWrite(const Instruction& in) {
  const DataShape shape = dataShapeOf(in);
  std::vector<std::pair<uint32_t, int>> pieces;
  for (const uint32_t offset : offsetsOf(in, shape.bytes))
    pieces.emplace_back(offset,
                        vectorRegister(in.source(1 + static_cast<int>(pieces.size())), shape.registers()));
  return [=, address = vectorRegister(in.source(0))](Wave& wave) {
    for (const auto& [offset, from] : pieces) {
      LaneData data;
      gatherRegisters(wave.vector(from), shape, data);
      Access access = accessAt(wave, AccessKind::Write, shape.bytes, address, offset);
      access.data = &data;
      wave.admitLds(access);
      storeData(access, data);
    }
  };
}

Operation bindAtomic(const Instruction& in) {
  const Atomic atomic(in);
  const int words = static_cast<int>(atomic.bytes()) / 4;
  return [=, offset = in.immediate(), address = vectorRegister(in.source(0)),
          compared = vectorRegister(in.source(1), words), operand = vectorRegister(in.operands.back(), words),
          to = in.destinations ? vectorRegister(in.operands[0], words) : -1](Wave& wave) {
    Access access = accessAt(wave, AccessKind::Atomic, atomic.bytes(), address, offset);
    wave.admitLds(access);
    atomic.apply(access, wave.vector(operand), wave.vector(compared), to < 0 ? nullptr : wave.vector(to));
  };
}

} // namespace

Operation bindLds(const Instruction& in) {
  if (Operation move = bindLaneMove(in))
    return move;
  if (in.mnemonic == "ds_read_b64_tr_b16")
    return bindTransposingRead(in);
  require(!in.has("gds") && !in.mentions("_tr_") && !in.mentions("addtid"));
  return in.is("ds_read") ? bindRead(in) : in.is("ds_write") ? bindWrite(in) : bindAtomic(in);
}

} // namespace samebits::emulator
