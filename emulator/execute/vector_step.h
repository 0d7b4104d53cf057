// The way of a vector instruction's values: out of the registers, through a lane loop, and back.
#pragma once

#include "emulator/execute/float_math.h"
#include "emulator/execute/lane_op.h"
#include "emulator/execute/wave.h"
#include "support/dtype.h"

namespace samebits::emulator {

/// A part of a word, as SDWA and op_sel choose them.
struct Field {
  uint8_t shift = 0;
  uint8_t width = 32;
  bool isSigned = false;

  bool isWhole() const { return width == 32; }
  SAMEBITS_INLINE void extract(uint32_t* row) const {
    const uint32_t up = 32 - width - shift;
    const uint32_t down = 32 - width;
    const uint32_t kept = isSigned ? ~0U : ~0U >> down;
    SAMEBITS_EACH_LANE(lane) row[lane] = (static_cast<int32_t>(row[lane] << up) >> down) & kept;
  }
};

SAMEBITS_INLINE inline void flushRow(uint32_t* row) {
  SAMEBITS_EACH_LANE(lane) row[lane] &= row[lane] & 0x7f800000 ? ~0U : 0x80000000;
}

struct VectorSource {
  enum class Kind : uint8_t { Vector, Scalar, Constant, Mask, LaneNumber };
  Kind kind = Kind::Constant;
  LaneType type = LaneType::None;
  bool wide = false;
  bool modified = false; ///< Whether any of the members after `constant` has an effect.
  int first = 0;
  uint64_t constant = 0;
  Field selected;
  Field narrowed;
  uint32_t cleared = 0; ///< The sign bit, for |x|.
  uint32_t flipped = 0; ///< The sign bit, for -x.

  /// The source's rows, which are in `spare` unless the register can be used as it is.
  SAMEBITS_INLINE const uint32_t* fetch(const Wave& wave, uint32_t* spare, bool flushes) const {
    flushes &= type == LaneType::F32;
    if (kind == Kind::Vector && !modified && !flushes)
      return wave.vector(first);
    for (int half = 0; half <= wide; ++half)
      fill(wave, spare + half * waveLanes, half);
    if (modified)
      modify(spare);
    if (flushes)
      flushRow(spare);
    return spare;
  }

private:
  SAMEBITS_INLINE void fill(const Wave& wave, uint32_t* row, int half) const {
    if (kind == Kind::Vector) {
      std::memcpy(row, wave.vector(first + half), sizeof(Rows<1>));
    } else if (kind == Kind::Mask) {
      expandMask(wave.pair(first), row);
    } else if (kind == Kind::LaneNumber) {
      SAMEBITS_EACH_LANE(lane) row[lane] = lane;
    } else {
      const uint32_t word = kind == Kind::Scalar ? wave.scalars[first + half] : constant >> (32 * half);
      SAMEBITS_EACH_LANE(lane) row[lane] = word;
    }
  }

  SAMEBITS_INLINE void modify(uint32_t* row) const {
    if (!selected.isWhole())
      selected.extract(row);
    if (!narrowed.isWhole())
      narrowed.extract(row);
    if (type == LaneType::F16) {
      SAMEBITS_EACH_LANE(lane) row[lane] = std::bit_cast<uint32_t>(f16ToFloat(row[lane]));
    }
    uint32_t* const signs = row + (wide ? waveLanes : 0);
    const uint32_t kept = ~cleared;
    const uint32_t flip = flipped;
    SAMEBITS_EACH_LANE(lane) signs[lane] = (signs[lane] & kept) ^ flip;
  }
};

struct VectorResult {
  LaneType type = LaneType::None;
  bool wide = false;
  int first = 0;
  int flags = -1; ///< The scalar pair that takes a comparison or a carry.
  bool setsExec = false;
  float scale = 1;
  bool clamps = false;
  Field field;            ///< Where the value goes. Its sign fills the bits above if the field is signed.
  bool preserves = false; ///< Whether the bits outside the field stay as they are.

  bool isPlain() const { return flags < 0 && scale == 1 && !clamps && field.isWhole(); }

  SAMEBITS_INLINE void write(Wave& wave, uint32_t* rows, LaneMask lanes, bool flushes) const {
    if (flags >= 0) {
      const LaneMask mask = compressMask(type == LaneType::Mask ? rows : rows + flagRow * waveLanes) & lanes;
      wave.setPair(flags, mask);
      if (setsExec)
        wave.setPair(reg::exec, mask);
      if (type == LaneType::Mask)
        return;
    }
    if (scale != 1 || clamps)
      scaleAndClamp(rows);
    if (flushes && type == LaneType::F32)
      flushRow(rows);
    if (!field.isWhole())
      narrow(rows);
    mergeRow(wave.vector(first), rows, lanes, preserves ? ((1U << field.width) - 1) << field.shift : ~0U);
    if (wide)
      mergeRow(wave.vector(first + 1), rows + waveLanes, lanes);
  }

private:
  template <typename T> SAMEBITS_INLINE void scaleAndClampAs(uint32_t* rows) const {
    for (int lane = 0; lane < waveLanes; ++lane) {
      const T scaled = detail::readLane<T>(rows, lane) * scale;
      detail::writeLane(rows, lane, !clamps ? scaled : scaled > 0 ? std::min<T>(scaled, 1) : 0);
    }
  }
  SAMEBITS_INLINE void scaleAndClamp(uint32_t* rows) const {
    wide ? scaleAndClampAs<double>(rows) : scaleAndClampAs<float>(rows);
  }

  SAMEBITS_INLINE void narrow(uint32_t* row) const {
    if (type == LaneType::F16) {
      SAMEBITS_EACH_LANE(lane) row[lane] = floatToF16(std::bit_cast<float>(row[lane]));
    }
    Field{0, field.width, field.isSigned}.extract(row);
    const uint32_t shift = field.shift;
    SAMEBITS_EACH_LANE(lane) row[lane] <<= shift;
  }
};

/// One pass of a lane loop. A packed instruction has two.
struct VectorStep {
  LaneLoop loop = nullptr;
  int sourceCount = 0;
  std::array<VectorSource, maxLaneSources> sources;
  VectorResult result;

  struct Inputs {
    Rows<2 * maxLaneSources> spare;
    std::array<const uint32_t*, maxLaneSources> rows;
  };

  SAMEBITS_INLINE void fetch(const Wave& wave, Inputs& inputs, bool flushes) const {
    for (int i = 0; i < sourceCount; ++i)
      inputs.rows[i] = sources[i].fetch(wave, inputs.spare.row(2 * i), flushes);
  }
};

/// The step of a VOP1, VOP2, VOPC or VOP3 instruction, or of one half of a packed one.
VectorStep planVectorStep(const Instruction& in, int half = 0);

} // namespace samebits::emulator
