// The buffer_, global_, flat_ and scratch_ instructions, and scalar loads.
#include "emulator/execute/transfer.h"
#include "emulator/execute/workgroup.h"

namespace samebits::emulator {
namespace {

/// A buffer resource: four scalars that give a base, a stride and a number of records.
struct Resource {
  uint64_t base;
  uint32_t stride;
  uint32_t records;

  Resource(const Wave& wave, int first)
      : base(wave.pair(first) & 0xffffffffffff), stride(wave.scalars[first + 1] >> 16 & 0x3fff),
        records(wave.scalars[first + 2]) {
    if (wave.scalars[first + 1] >> 31 || (wave.scalars[first + 3] >> 23 & 1))
      wave.abort("the emulator does not know swizzled buffers");
  }
};

/// Where an instruction's lanes point.
class Addressing {
public:
  explicit Addressing(const Instruction& in) : offset(in.number("offset")) {
    space = in.is("buffer_")   ? Space::Buffer
            : in.is("flat_")   ? Space::Flat
            : in.is("global_") ? Space::Global
                               : Space::Scratch;
    const int count = static_cast<int>(in.operands.size());
    const Operand& lanes = in.operands.at(space == Space::Buffer ? count - 3 : in.destinations);
    vector = lanes.isRegister() ? vectorRegister(lanes) : -1;
    vectorIsWide = lanes.count == 2;
    if (space != Space::Flat)
      scalar = ScalarSource(in.operands.back());
    if (space == Space::Buffer) {
      resource = scalarRegister(in.operands.at(count - 2), 4);
      hasIndex = in.has("idxen");
      hasOffset = in.has("offen");
    }
  }

  int64_t immediateOffset() const { return offset; }

  /// Fills in the addresses `skip` bytes into each lane's data, and drops the lanes that a buffer's range
  /// check refuses. Returns whether it refused a lane only for its later words.
  bool locate(const Wave& wave, Access& access, uint32_t skip = 0) const {
    static constexpr Rows<2> zeros{};
    const uint32_t* const rows = vector < 0 ? zeros.words : wave.vector(vector);
    if (space == Space::Buffer)
      return locateInBuffer(wave, access, skip, hasIndex ? rows : zeros.words,
                            hasOffset ? rows + (hasIndex ? waveLanes : 0) : zeros.words);
    const uint32_t* const high = vectorIsWide ? rows + waveLanes : zeros.words;
    const uint64_t base = scalar(wave) + offset + skip;
    const uint64_t kept = space == Space::Scratch ? 0xffffffff : ~0ULL;
    SAMEBITS_EACH_LANE(lane) access.at[lane] = (base + (rows[lane] | uint64_t{high[lane]} << 32)) & kept;
    return false;
  }

  void admit(Wave& wave, Access& access) const {
    if (space == Space::Flat)
      return admitFlat(wave, access);
    space == Space::Scratch ? wave.admitScratch(access) : wave.admitVectorGlobal(access);
  }

private:
  enum class Space : uint8_t { Buffer, Global, Flat, Scratch };

  /// The offset wraps at 4 GiB, and the scalar offset takes no part in the range check.
  bool locateInBuffer(const Wave& wave, Access& access, uint32_t skip, const uint32_t* indices,
                      const uint32_t* offsets) const {
    const Resource buffer(wave, resource);
    const uint64_t base = buffer.base + static_cast<uint32_t>(scalar(wave));
    const bool isStructured = hasIndex && buffer.stride != 0;
    const uint32_t bytes = access.bytes;
    Rows<2> inRange;
    SAMEBITS_EACH_LANE(lane) {
      const uint32_t within =
          indices[lane] * buffer.stride + offsets[lane] + static_cast<uint32_t>(offset) + skip;
      const bool starts = (isStructured ? indices[lane] : within) < buffer.records;
      access.at[lane] = base + within;
      inRange.row(0)[lane] = starts;
      inRange.row(1)[lane] = starts & (isStructured | (buffer.records - within >= bytes));
    }
    const LaneMask starting = access.lanes & compressMask(inRange.row(0));
    access.lanes &= compressMask(inRange.row(1));
    return starting != access.lanes;
  }

  static void admitFlat(Wave& wave, Access& access) {
    std::array<Access, 3> parts{access, access, access};
    for (Access& part : parts)
      part.lanes = 0;
    forEachLane(access.lanes, [&](int lane) {
      const uint64_t aperture = access.at[lane] >> 32;
      parts[aperture == ldsAperture ? 1 : aperture == scratchAperture ? 2 : 0].lanes |= LaneMask{1} << lane;
    });
    for (int lane = 0; lane < waveLanes; ++lane)
      parts[1].at[lane] = parts[2].at[lane] = static_cast<uint32_t>(access.at[lane]);
    wave.admitVectorGlobal(parts[0]);
    if (parts[1].lanes != 0)
      wave.admitLds(parts[1]);
    if (parts[2].lanes != 0)
      wave.admitScratch(parts[2]);
    access.lanes = 0;
    for (const Access& part : parts) {
      access.lanes |= part.lanes;
      forEachLane(part.lanes, [&](int lane) { access.at[lane] = part.at[lane]; });
    }
  }

  Space space = Space::Global;
  int64_t offset;
  int vector = -1;
  bool vectorIsWide = false;
  ScalarSource scalar;
  int resource = 0;
  bool hasIndex = false;
  bool hasOffset = false;
};

/// A load or a store, between memory and each lane's bytes.
struct Mover {
  explicit Mover(const Instruction& in) : addressing(in), shape(dataShapeOf(in)), coherent(in.has("sc1")) {}

  Access begin(const Wave& wave, AccessKind kind, uint32_t bytes) const {
    Access access(kind, bytes, wave.exec());
    access.coherent = coherent;
    return access;
  }

  /// A buffer's range is checked for each word, so a lane that straddles the end goes word by word.
  void moveByWords(Wave& wave, AccessKind kind, LaneData& data) const {
    for (uint32_t skip = 0; skip < shape.bytes; skip += 4) {
      LaneData word;
      for (int lane = 0; lane < waveLanes; ++lane)
        std::memcpy(word[lane].data(), &data[lane][skip], 4);
      Access access = begin(wave, kind, 4);
      addressing.locate(wave, access, skip);
      finish(wave, access, word);
      for (int lane = 0; lane < waveLanes; ++lane)
        std::memcpy(&data[lane][skip], word[lane].data(), 4);
    }
  }

  void finish(Wave& wave, Access& access, LaneData& data) const {
    access.data = access.kind == AccessKind::Write ? &data : nullptr;
    addressing.admit(wave, access);
    access.kind == AccessKind::Write ? storeData(access, data) : loadData(access, data);
  }

  /// A lane that is out of a buffer's range stores nothing, or loads zeros.
  void move(Wave& wave, AccessKind kind, LaneData& data) const {
    if (kind == AccessKind::Read)
      data = {};
    Access access = begin(wave, kind, shape.bytes);
    if (addressing.locate(wave, access) && shape.bytes > 4)
      moveByWords(wave, kind, data);
    else
      finish(wave, access, data);
  }

  Addressing addressing;
  DataShape shape;
  bool coherent;
};

Operation bindLoad(const Instruction& in) {
  const Mover mover(in);
  return [mover, to = vectorRegister(in.operands.at(0), mover.shape.registers())](Wave& wave) {
    LaneData data;
    mover.move(wave, AccessKind::Read, data);
    Access loaded(AccessKind::Read, mover.shape.bytes, wave.exec());
    SAMEBITS_EACH_LANE(lane) loaded.at[lane] = reinterpret_cast<uintptr_t>(&data[lane]);
    loadRegisters(loaded, mover.shape, wave.vector(to));
    if (mover.coherent)
      wave.yield();
  };
}

/// Lane i's data goes to m0 + offset + i * 4, or i * 16 if it is wider than a word.
Operation bindLoadToLds(const Instruction& in) {
  const Mover mover(in);
  require(!mover.shape.isSigned);
  return [mover](Wave& wave) {
    LaneData data;
    mover.move(wave, AccessKind::Read, data);
    Access access(AccessKind::Write, std::max(4U, mover.shape.bytes), wave.exec());
    const uint32_t addressBits = wave.workgroup->dispatch.chip.cdna4 ? 0x3ffff : 0xffff;
    const uint32_t base = (wave.scalars[reg::m0] & addressBits) + mover.addressing.immediateOffset();
    const uint32_t stride = access.bytes > 4 ? 16 : 4;
    SAMEBITS_EACH_LANE(lane) access.at[lane] = base + lane * stride;
    access.data = &data;
    wave.admitLds(access, Lds::Route::FromMemory);
    storeData(access, data);
  };
}

int dataRegisterOf(const Instruction& in, int count) {
  return vectorRegister(in.is("buffer_") ? in.operands.at(0) : in.source(1), count);
}

Operation bindStore(const Instruction& in) {
  const Mover mover(in);
  return [mover, from = dataRegisterOf(in, mover.shape.registers())](Wave& wave) {
    LaneData data;
    gatherRegisters(wave.vector(from), mover.shape, data);
    mover.move(wave, AccessKind::Write, data);
  };
}

Operation bindAtomic(const Instruction& in) {
  const Atomic atomic(in);
  const int words = static_cast<int>(atomic.bytes()) / 4;
  return [=, addressing = Addressing(in), from = dataRegisterOf(in, atomic.compares() ? 2 * words : words),
          to = in.destinations ? vectorRegister(in.operands[0], words) : -1](Wave& wave) {
    Access access(AccessKind::Atomic, atomic.bytes(), wave.exec());
    addressing.locate(wave, access);
    addressing.admit(wave, access);
    Rows<2> old{};
    const uint32_t* const operand = wave.vector(from);
    const bool changed = atomic.apply(access, operand, operand + words * waveLanes, old.words);
    if (to < 0)
      return;
    for (int half = 0; half < words; ++half)
      mergeRow(wave.vector(to + half), old.row(half), wave.exec());
    if (!changed)
      wave.yield();
  };
}

/// A write-back of L2 is the release fence between workgroups, and an invalidation is the acquire fence.
Operation bindFence(const Instruction& in) {
  if (in.is("buffer_wbl2"))
    return [](Wave& wave) {
      Workgroup& workgroup = *wave.workgroup;
      workgroup.dispatch.memory.release({.workgroup = workgroup.number, .phase = workgroup.phase++});
    };
  return [](Wave& wave) { wave.workgroup->acquiredAt = wave.workgroup->dispatch.memory.acquire(); };
}

} // namespace

Operation bindVectorMemory(const Instruction& in) {
  if (in.isAny({"buffer_wbl2", "buffer_inv"}))
    return bindFence(in);
  require(in.isAny({"buffer_", "global_", "flat_", "scratch_"}) && !in.mentions("format"));
  if (in.mentions("_atomic_"))
    return bindAtomic(in);
  if (in.mentions("_load_"))
    return in.loadsToLds() ? bindLoadToLds(in) : bindLoad(in);
  require(!in.loadsToLds());
  return bindStore(in);
}

Operation bindScalarMemory(const Instruction& in) {
  if (in.is("s_dcache"))
    return [](Wave&) {};
  const bool isBuffer = in.is("s_buffer_load");
  require(isBuffer || in.is("s_load"));
  return [isBuffer, to = scalarRegister(in.operands.at(0)), words = in.operands.at(0).count,
          base = scalarRegister(in.source(0), isBuffer ? 4 : 2), scalarOffset = ScalarSource(in.source(1)),
          immediate = in.number("offset")](Wave& wave) {
    const uint64_t offset = scalarOffset(wave) + immediate;
    const uint64_t address = ((isBuffer ? Resource(wave, base).base : wave.pair(base)) + offset) & ~3ULL;
    const uint64_t limit = isBuffer ? wave.scalars[base + 2] : UINT64_MAX;
    // Compilers read a narrow value as the whole word, so only each word's first byte has to be there.
    Access access(AccessKind::Read, 1, 0);
    for (int word = 0; word < words; ++word) {
      access.at[word] = address + 4 * word;
      access.lanes |= LaneMask{!isBuffer || offset + 4 * word < limit} << word;
    }
    wave.admitGlobal(access);
    std::fill_n(&wave.scalars[to], words, 0);
    forEachLane(access.lanes, [&](int word) { std::memcpy(&wave.scalars[to + word], access.host(word), 4); });
  };
}

} // namespace samebits::emulator
