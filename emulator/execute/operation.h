// Each instruction is bound once to an operation, which has its operands worked out.
#pragma once

#include "emulator/execute/wave.h"

#include <functional>

namespace samebits::emulator {

using Operation = std::function<void(Wave&)>;

/// Thrown while binding an instruction that the emulator does not know. Executing it is then a fault.
struct Unsupported : std::exception {};

inline void require(bool supported) {
  if (!supported)
    throw Unsupported();
}

/// Compiles an always-inlined body twice, and picks the copy for this host.
template <typename Body> Operation vectorised(Body body) {
  struct Wide {
    Body body;
    SAMEBITS_WIDE void operator()(Wave& wave) const { body(wave); }
  };
  return useWideLoops() ? Operation(Wide{std::move(body)}) : Operation(std::move(body));
}

/// The entry of a table whose `name` matches, or null.
template <typename Table> auto* findByName(const Table& table, std::string_view name) {
  for (const auto& entry : table)
    if (entry.name == name)
      return &entry;
  return decltype(&*std::begin(table))();
}

/// A scalar register, a pair of them, or a constant.
class ScalarSource {
public:
  ScalarSource() = default;
  /// `wide` tells whether a float constant is read as f64.
  explicit ScalarSource(const Operand& operand, bool wide = false);

  uint64_t operator()(const Wave& wave) const {
    return words == 0 ? constant + (isScc && wave.scc) : words == 1 ? wave.scalars[first] : wave.pair(first);
  }
  /// For an operand that has to be a constant.
  uint64_t constantValue() const {
    require(words == 0 && !isScc);
    return constant;
  }

private:
  int first = 0;
  int words = 0;
  bool isScc = false;
  uint64_t constant = 0;
};

/// The first register of an operand that has to be a scalar or a vector one, of at least this length.
int scalarRegister(const Operand& operand, int count = 1);
int vectorRegister(const Operand& operand, int count = 1);

struct ObjectFile;
Operation bindControl(const Instruction& in, const ObjectFile& object);
Operation bindScalarAlu(const Instruction& in);
Operation bindScalarMemory(const Instruction& in);
Operation bindVectorAlu(const Instruction& in);
/// Empty if the instruction is not one that moves data between lanes.
Operation bindLaneMove(const Instruction& in);
Operation bindMatrix(const Instruction& in);
Operation bindLds(const Instruction& in);
Operation bindVectorMemory(const Instruction& in);

} // namespace samebits::emulator
