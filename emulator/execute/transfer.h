// Moves data between registers and the addresses of an admitted access, for every kind of memory.
#pragma once

#include "emulator/execute/wave.h"

namespace samebits::emulator {

/// How one lane's data lies in memory and in its registers.
struct DataShape {
  enum class Part : uint8_t { Whole, LowHalf, HighHalf };
  uint32_t bytes = 4;
  bool isSigned = false;
  Part part = Part::Whole;

  int registers() const { return static_cast<int>(bytes + 3) / 4; }
};

/// Reads the type in a name such as global_load_sbyte_d16_hi, buffer_store_dwordx2 or ds_read2_b64.
DataShape dataShapeOf(const Instruction& in);

void loadRegisters(const Access& access, const DataShape& shape, uint32_t* rows);
void gatherRegisters(const uint32_t* rows, const DataShape& shape, LaneData& data);
void loadData(const Access& access, LaneData& data);
void storeData(const Access& access, const LaneData& data);

/// A read-modify-write, named as in global_atomic_smin_x2 or ds_add_rtn_f32.
class Atomic {
public:
  explicit Atomic(const Instruction& in);

  uint32_t bytes() const { return width; }
  bool compares() const { return isCompareSwap; }
  /// Applies it lane by lane, and gives the old values to `returned`, if any. Returns whether memory changed.
  bool apply(const Access& access, const uint32_t* operand, const uint32_t* compared,
             uint32_t* returned) const;

  struct Values;

private:
  uint64_t (*update)(const Values&) = nullptr;
  uint32_t width = 4;
  bool isCompareSwap = false;
};

} // namespace samebits::emulator
