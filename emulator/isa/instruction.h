#pragma once

#include "emulator/isa/registers.h"

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace samebits::emulator {

struct Operand {
  enum class Kind : uint8_t {
    Register,
    Integer,
    Float,   ///< An inline constant, whose bits depend on the type that the instruction reads.
    Off,     ///< An address part that is left out.
    Special, ///< A source that is not in the register file, such as src_scc.
  };
  Kind kind = Kind::Off;
  bool negate = false;
  bool absolute = false;
  bool signExtend = false;
  int first = 0;
  int count = 0;
  int64_t integer = 0;
  double real = 0;
  std::string special;

  bool isRegister() const { return kind == Kind::Register; }
  bool isVector() const { return isRegister() && first >= reg::firstVector; }
  RegisterSet registers() const { return {first, count}; }
};

/// The part of a compute unit that executes an instruction.
enum class Unit : uint8_t {
  Invalid, ///< Bytes that do not decode.
  Control, ///< Waits, no-ops, barriers, branches and the end of the program.
  ScalarAlu,
  ScalarMemory,
  VectorAlu,
  Transcendental,
  Matrix,
  Lds,
  VectorMemory,
};

/// D[size x size] = A[size x depth] B[depth x size] + C, for each block.
struct MatrixShape {
  int size = 0;
  int depth = 0;
  int blocks = 1;
  std::string input; ///< "bf16", "f16", "f32", ...

  int64_t flop() const { return int64_t{2} * size * size * depth * blocks; }
};

struct Instruction {
  uint64_t address = 0;
  uint32_t bytes = 0;
  uint32_t firstWord = 0;
  std::string text;
  std::string mnemonic; ///< Without the encoding's suffix.
  bool dpp = false;
  bool sdwa = false;
  bool hasFnuz = false;          ///< The chip reads fp8 and bf8 in those forms.
  std::vector<Operand> operands; ///< Destinations first.
  std::vector<std::pair<std::string, std::string>> modifiers;

  Unit unit = Unit::Invalid;
  int destinations = 0;
  RegisterSet reads; ///< With implicit ones, but for the exec mask that every vector instruction reads.
  RegisterSet writes;
  MatrixShape matrix;

  bool is(std::string_view prefix) const { return mnemonic.starts_with(prefix); }
  bool isAny(std::initializer_list<std::string_view> prefixes) const;
  bool mentions(std::string_view part) const { return mnemonic.find(part) != std::string::npos; }
  const Operand& source(int index) const { return operands.at(destinations + index); }
  int sources() const { return static_cast<int>(operands.size()) - destinations; }

  bool has(std::string_view modifier) const { return word(modifier).has_value(); }
  std::optional<std::string_view> word(std::string_view modifier) const;
  int64_t number(std::string_view modifier, int64_t absent = 0) const;
  /// A list such as op_sel:[0,1,0] as one number, with its first item lowest.
  uint32_t list(std::string_view modifier, uint32_t absent = 0, int bitsPerItem = 1) const;
  /// The 16-bit immediate of a scalar instruction, or both offset bytes of an LDS one.
  uint16_t immediate() const { return firstWord & 0xffff; }

  /// Vector arithmetic other than MFMA.
  bool isVectorArithmetic() const { return unit == Unit::VectorAlu || unit == Unit::Transcendental; }
  /// Whether the destination is also a source, as in v_fmac_f32.
  bool accumulates() const;
  bool loadsToLds() const { return unit == Unit::VectorMemory && (has("lds") || mentions("_lds_")); }
  bool writesLds() const;
  /// An atomic whose result depends on the order of arrival through rounding.
  bool isFloatAtomic() const;
  bool isPackedF32() const { return is("v_pk_") && mnemonic.ends_with("_f32"); }
  std::optional<uint64_t> branchTarget() const;
  bool fallsThrough() const { return unit != Unit::Invalid && !isAny({"s_branch", "s_endpgm", "s_setpc"}); }
  /// The wait states that it puts between its neighbours.
  int waitStates() const { return mnemonic == "s_nop" ? (immediate() & 15) + 1 : 1; }
};

/// Builds an instruction from the text that LLVM prints for it. Unlike the order of an MCInst's operands,
/// that syntax is documented, and stays the same between releases.
Instruction parseInstruction(std::string_view text);

/// Fills in the unit, the destinations, the registers read and written, and the matrix shape.
void classify(Instruction& instruction);

/// Decodes machine code that is loaded at `address`, with LLVM's disassembler.
std::vector<Instruction> decode(const std::string& target, std::string_view code, uint64_t address);

} // namespace samebits::emulator
