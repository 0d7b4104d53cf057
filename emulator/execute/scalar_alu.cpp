#include "emulator/execute/bits.h"
#include "emulator/execute/operation.h"

#include <algorithm>

namespace samebits::emulator {
namespace {

/// What a scalar instruction sees. Operands of 32 bits have anything above those.
struct Inputs {
  uint64_t a;
  uint64_t b;
  uint64_t old; ///< The destination.
  bool& scc;

  uint32_t ua() const { return a; }
  uint32_t ub() const { return b; }
  int32_t ia() const { return static_cast<int32_t>(a); }
  int32_t ib() const { return static_cast<int32_t>(b); }

  uint64_t carry(uint64_t sum) const {
    scc = sum >> 32 != 0;
    return sum;
  }
  uint64_t overflow(int64_t sum) const {
    scc = sum != static_cast<int32_t>(sum);
    return sum;
  }
  uint64_t choose(bool first) const {
    scc = first;
    return first ? a : b;
  }
};

struct ScalarOp {
  std::string_view name;
  uint64_t (*apply)(const Inputs&);
};

#define OP(name, expression) {name, [](const Inputs& x) -> uint64_t { return expression; }}

/// These set scc to whether the result is not zero. A name without a type stands for both _b32 and _b64.
constexpr ScalarOp testingOps[] = {
    OP("s_and", x.a & x.b),
    OP("s_or", x.a | x.b),
    OP("s_xor", x.a ^ x.b),
    OP("s_andn2", x.a & ~x.b),
    OP("s_orn2", x.a | ~x.b),
    OP("s_andn1", ~x.a & x.b),
    OP("s_orn1", ~x.a | x.b),
    OP("s_nand", ~(x.a & x.b)),
    OP("s_nor", ~(x.a | x.b)),
    OP("s_xnor", ~(x.a ^ x.b)),
    OP("s_not", ~x.a),
    OP("s_lshl_b32", x.a << (x.b & 31)),
    OP("s_lshl_b64", x.a << (x.b & 63)),
    OP("s_lshr_b32", x.ua() >> (x.b & 31)),
    OP("s_lshr_b64", x.a >> (x.b & 63)),
    OP("s_ashr_i32", x.ia() >> (x.b & 31)),
    OP("s_ashr_i64", static_cast<int64_t>(x.a) >> (x.b & 63)),
    OP("s_bfe_u32", extractField(x.ua(), x.b & 31, x.b >> 16 & 127)),
    OP("s_bfe_i32", extractField(x.ia(), x.b & 31, x.b >> 16 & 127)),
    OP("s_bfe_u64", extractField(x.a, x.b & 63, x.b >> 16 & 127)),
    OP("s_bfe_i64", extractField(static_cast<int64_t>(x.a), x.b & 63, x.b >> 16 & 127)),
    OP("s_abs_i32", std::abs(int64_t{x.ia()})),
    OP("s_absdiff_i32", std::abs(int64_t{static_cast<int32_t>(x.a - x.b)})),
    OP("s_bcnt0_i32_b32", std::popcount(~x.ua())),
    OP("s_bcnt0_i32_b64", std::popcount(~x.a)),
    OP("s_bcnt1_i32_b32", std::popcount(x.ua())),
    OP("s_bcnt1_i32_b64", std::popcount(x.a)),
};

constexpr ScalarOp otherOps[] = {
    OP("s_mov", x.a),
    OP("s_cmov", x.scc ? x.a : x.old),
    OP("s_cselect", x.scc ? x.a : x.b),
    OP("s_movk_i32", static_cast<int16_t>(x.a)),
    OP("s_cmovk_i32", x.scc ? static_cast<int16_t>(x.a) : x.old),
    OP("s_addk_i32", x.overflow(int64_t{static_cast<int32_t>(x.old)} + static_cast<int16_t>(x.a))),
    OP("s_mulk_i32", x.old* static_cast<int16_t>(x.a)),
    OP("s_add_u32", x.carry(uint64_t{x.ua()} + x.ub())),
    OP("s_addc_u32", x.carry(uint64_t{x.ua()} + x.ub() + x.scc)),
    OP("s_sub_u32", x.carry(uint64_t{x.ua()} - x.ub())),
    OP("s_subb_u32", x.carry(uint64_t{x.ua()} - x.ub() - x.scc)),
    OP("s_add_i32", x.overflow(int64_t{x.ia()} + x.ib())),
    OP("s_sub_i32", x.overflow(int64_t{x.ia()} - x.ib())),
    OP("s_lshl1_add_u32", x.carry(uint64_t{x.ua()} * 2 + x.ub())),
    OP("s_lshl2_add_u32", x.carry(uint64_t{x.ua()} * 4 + x.ub())),
    OP("s_lshl3_add_u32", x.carry(uint64_t{x.ua()} * 8 + x.ub())),
    OP("s_lshl4_add_u32", x.carry(uint64_t{x.ua()} * 16 + x.ub())),
    OP("s_min_i32", x.choose(x.ia() < x.ib())),
    OP("s_min_u32", x.choose(x.ua() < x.ub())),
    OP("s_max_i32", x.choose(x.ia() > x.ib())),
    OP("s_max_u32", x.choose(x.ua() > x.ub())),
    OP("s_mul_i32", x.a* x.b),
    OP("s_mul_hi_u32", multiplyHigh(x.a, x.b)),
    OP("s_mul_hi_i32", multiplyHighSigned(x.ia(), x.ib())),
    OP("s_bfm_b32", fieldMask<uint32_t>(x.a, x.b)),
    OP("s_bfm_b64", fieldMask<uint64_t>(x.a, x.b)),
    OP("s_brev_b32", reverseBits(x.ua())),
    OP("s_brev_b64", reverseBits(x.a)),
    OP("s_ff0_i32_b32", lowestOne(~x.ua())),
    OP("s_ff0_i32_b64", lowestOne(~x.a)),
    OP("s_ff1_i32_b32", lowestOne(x.ua())),
    OP("s_ff1_i32_b64", lowestOne(x.a)),
    OP("s_flbit_i32_b32", zerosAboveHighestOne(x.ua())),
    OP("s_flbit_i32_b64", zerosAboveHighestOne(x.a)),
    OP("s_flbit_i32", leadingSignBits(x.ia())),
    OP("s_flbit_i32_i64", leadingSignBits(static_cast<int64_t>(x.a))),
    OP("s_sext_i32_i8", static_cast<int8_t>(x.a)),
    OP("s_sext_i32_i16", static_cast<int16_t>(x.a)),
    OP("s_bitset0_b32", x.old & ~(1ULL << (x.a & 31))),
    OP("s_bitset0_b64", x.old & ~(1ULL << (x.a & 63))),
    OP("s_bitset1_b32", x.old | 1ULL << (x.a & 31)),
    OP("s_bitset1_b64", x.old | 1ULL << (x.a & 63)),
    OP("s_pack_ll_b32_b16", (x.a & 0xffff) | x.b << 16),
    OP("s_pack_lh_b32_b16", (x.a & 0xffff) | (x.b & 0xffff0000)),
    OP("s_pack_hh_b32_b16", x.ua() >> 16 | (x.b & 0xffff0000)),
    OP("s_bitcmp0_b32", x.scc = !(x.a >> (x.b & 31) & 1)),
    OP("s_bitcmp0_b64", x.scc = !(x.a >> (x.b & 63) & 1)),
    OP("s_bitcmp1_b32", x.scc = x.a >> (x.b & 31) & 1),
    OP("s_bitcmp1_b64", x.scc = x.a >> (x.b & 63) & 1),
};

#undef OP

template <typename Table> const ScalarOp* findOp(const Table& table, std::string_view name) {
  const ScalarOp* op = findByName(table, name);
  if (op || !(name.ends_with("_b32") || name.ends_with("_b64")))
    return op;
  return findByName(table, name.substr(0, name.size() - 4));
}

/// s_cmp_lt_i32, s_cmpk_eq_u32, ...
Operation bindCompare(const Instruction& in) {
  static constexpr std::array<std::string_view, 7> relations{"", "lt", "eq", "le", "gt", "lg", "ge"};
  const std::string_view name = in.mnemonic;
  const auto* relation = std::ranges::find(relations, name.substr(name.size() - 6, 2));
  require(relation != relations.end());
  const auto accepted = static_cast<uint32_t>(relation - relations.begin()); // Bits for <, == and >.
  const bool isSigned = name.ends_with("i32");
  const bool isWide = name.ends_with("u64");
  Operand second = in.source(1);
  if (in.is("s_cmpk"))
    second.integer = isSigned ? static_cast<int16_t>(in.immediate()) : int64_t{in.immediate()};
  // Flipping the sign bit makes signed numbers compare as unsigned ones.
  const uint64_t flip = isSigned ? 0x80000000 : 0;
  const uint64_t mask = isWide ? ~0ULL : 0xffffffff;
  return [=, a = ScalarSource(in.source(0), isWide), b = ScalarSource(second, isWide)](Wave& wave) {
    const uint64_t left = (a(wave) & mask) ^ flip;
    const uint64_t right = (b(wave) & mask) ^ flip;
    wave.scc = accepted & (left < right ? 1 : left == right ? 2 : 4);
  };
}

/// s_and_saveexec_b64, ...
Operation bindSaveExec(const Instruction& in) {
  const ScalarOp* op = findByName(testingOps, in.mnemonic.substr(0, in.mnemonic.find("_saveexec")));
  require(op);
  return
      [op, saved = scalarRegister(in.operands.at(0), 2), a = ScalarSource(in.source(0), true)](Wave& wave) {
        const uint64_t exec = op->apply({a(wave), wave.exec(), 0, wave.scc});
        wave.setPair(saved, wave.exec());
        wave.setPair(reg::exec, exec);
        wave.scc = exec != 0;
      };
}

/// Of the hardware's registers, only the float mode has a meaning here.
Operation bindModeRegister(const Instruction& in) {
  constexpr uint32_t modeRegister = 1;
  require((in.immediate() & 63) == modeRegister);
  const uint32_t first = in.immediate() >> 6 & 31;
  const uint32_t mask = fieldMask<uint64_t>((in.immediate() >> 11) + 1, first);
  if (in.is("s_getreg"))
    return [=, to = scalarRegister(in.operands.at(0))](Wave& wave) {
      wave.scalars[to] = (wave.mode & mask) >> first;
    };
  return [=, value = ScalarSource(in.source(0))](Wave& wave) {
    wave.mode = (wave.mode & ~mask) | (value(wave) << first & mask);
    if (wave.mode & 15)
      wave.abort("the emulator rounds to nearest only, and this asks for another mode");
  };
}

Operation bindRegisterIndexing(const Instruction& in) {
  if (in.is("s_set_gpr_idx_off"))
    return [](Wave& wave) { wave.indexedOperands = 0; };
  require(in.is("s_set_gpr_idx_on"));
  return [operands = in.firstWord >> 8 & 15, index = ScalarSource(in.source(0))](Wave& wave) {
    wave.indexedOperands = operands;
    wave.scalars[reg::m0] = (wave.scalars[reg::m0] & ~0xf0ffU) | operands << 12 | (index(wave) & 0xff);
  };
}

Operation bindRelativeMove(const Instruction& in) {
  const int words = in.operands.at(0).count;
  return [words, fromIndexed = in.is("s_movrels"), to = scalarRegister(in.operands.at(0)),
          from = scalarRegister(in.source(0))](Wave& wave) {
    const uint64_t indexed = uint64_t{wave.scalars[reg::m0]} + (fromIndexed ? from : to);
    if (indexed + words > reg::vcc)
      wave.abort("it indexes past the last scalar register");
    std::copy_n(&wave.scalars[fromIndexed ? indexed : from], words,
                &wave.scalars[fromIndexed ? to : indexed]);
  };
}

} // namespace

Operation bindScalarAlu(const Instruction& in) {
  if (in.is("s_cmp"))
    return bindCompare(in);
  if (in.mentions("_saveexec"))
    return bindSaveExec(in);
  if (in.isAny({"s_getreg", "s_setreg"}))
    return bindModeRegister(in);
  if (in.is("s_set_gpr_idx"))
    return bindRegisterIndexing(in);
  if (in.is("s_movrel"))
    return bindRelativeMove(in);
  if (in.is("s_getpc"))
    return [to = scalarRegister(in.operands.at(0), 2)](Wave& wave) { wave.setPair(to, wave.nextAddress()); };

  const ScalarOp* testing = findOp(testingOps, in.mnemonic);
  const ScalarOp* op = testing ? testing : findOp(otherOps, in.mnemonic);
  require(op);
  const bool isWide = in.mnemonic.ends_with("64");
  Operand first = in.source(0);
  if (in.mnemonic.ends_with("_i64"))
    first.integer = static_cast<int32_t>(first.integer);
  const int words = in.destinations ? in.operands[0].count : 0;
  const int to = words ? scalarRegister(in.operands[0]) : 0;
  return [=, apply = op->apply, a = ScalarSource(first, isWide),
          b = in.sources() > 1 ? ScalarSource(in.source(1), isWide) : ScalarSource()](Wave& wave) {
    const uint64_t result = apply({a(wave), b(wave), wave.pair(to), wave.scc});
    if (words == 2)
      wave.setPair(to, result);
    else if (words == 1)
      wave.scalars[to] = result;
    if (testing)
      wave.scc = (words == 2 ? result : static_cast<uint32_t>(result)) != 0;
  };
}

} // namespace samebits::emulator
