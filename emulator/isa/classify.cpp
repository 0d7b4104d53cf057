// What an instruction's name says about where it runs and which registers it touches.
#include "emulator/isa/instruction.h"

#include <algorithm>
#include <charconv>

namespace samebits::emulator {
namespace {

Unit unitOf(const Instruction& in) {
  if (in.isAny({"v_mfma", "v_smfmac"}))
    return Unit::Matrix;
  if (in.isAny({"v_exp_", "v_log_", "v_rcp_", "v_rsq_", "v_sqrt_", "v_sin_", "v_cos_"}))
    return Unit::Transcendental;
  if (in.is("v_"))
    return Unit::VectorAlu;
  if (in.is("ds_"))
    return Unit::Lds;
  if (in.isAny({"buffer_", "tbuffer_", "global_", "flat_", "scratch_", "image_"}))
    return Unit::VectorMemory;
  if (in.isAny(
          {"s_load", "s_buffer_", "s_store", "s_scratch", "s_atomic", "s_dcache", "s_memtime", "s_memreal"}))
    return Unit::ScalarMemory;
  if (in.isAny({"s_nop", "s_wait", "s_barrier", "s_branch", "s_cbranch", "s_endpgm", "s_setprio", "s_sleep",
                "s_trap", "s_sethalt", "s_sendmsg", "s_icache", "s_wakeup", "s_setpc", "s_swappc", "s_call"}))
    return Unit::Control;
  return in.is("s_") ? Unit::ScalarAlu : Unit::Invalid;
}

bool swapsOperands(const Instruction& in) {
  return in.isAny({"v_swap_", "v_permlane16_swap", "v_permlane32_swap"});
}

int countDestinations(const Instruction& in) {
  switch (in.unit) {
  case Unit::Invalid: return 0;
  case Unit::Control: return in.isAny({"s_swappc", "s_call"});
  case Unit::ScalarAlu: return !in.isAny({"s_cmp", "s_bitcmp", "s_set"});
  case Unit::ScalarMemory: return in.mentions("load") || in.mentions("time");
  case Unit::Lds: return in.isAny({"ds_read", "ds_swizzle"}) || in.mentions("_rtn") || in.mentions("permute");
  case Unit::VectorMemory:
    return in.mentions("atomic") ? in.has("sc0") || in.has("glc") : in.mentions("load") && !in.loadsToLds();
  default:
    return 1 +
           (swapsOperands(in) || in.mentions("_co_") || in.isAny({"v_div_scale", "v_mad_u64", "v_mad_i64"}));
  }
}

bool readsDestination(const Instruction& in) {
  return in.accumulates() || swapsOperands(in) || in.word("dst_unused") == "UNUSED_PRESERVE" ||
         in.isAny({"buffer_atomic", "s_addk", "s_mulk", "s_cmov", "s_bitset", "v_smfmac"});
}

void addImplicitRegisters(Instruction& in) {
  if (in.isAny({"v_div_fmas", "s_cbranch_vcc"}))
    in.reads |= vccRegisters;
  if (in.is("s_cbranch_exec") || in.mentions("saveexec"))
    in.reads |= execRegisters;
  if (in.is("v_cmpx") || in.mentions("saveexec"))
    in.writes |= execRegisters;
  if (in.loadsToLds() || in.is("s_movrel") || in.mentions("addtid"))
    in.reads |= m0Register;
}

/// Reads names such as v_mfma_f32_32x32x8_bf16 and v_mfma_f32_4x4x4_16b_f16.
MatrixShape shapeOf(std::string_view name) {
  MatrixShape shape;
  const size_t cross = name.find('x');
  if (cross == std::string_view::npos)
    return shape;
  const char* at = std::from_chars(name.begin() + cross + 1, name.end(), shape.size).ptr;
  if (at == name.end())
    return shape;
  at = std::from_chars(at + 1, name.end(), shape.depth).ptr;
  at += at != name.end() && *at == '_';
  if (const auto blocks = std::from_chars(at, name.end(), shape.blocks); blocks.ec == std::errc())
    at = std::min(blocks.ptr + 2, name.end());
  shape.input.assign(at, name.end());
  return shape;
}

} // namespace

void classify(Instruction& in) {
  in.unit = unitOf(in);
  in.destinations = std::min(countDestinations(in), static_cast<int>(in.operands.size()));
  for (int i = 0; i < static_cast<int>(in.operands.size()); ++i)
    (i < in.destinations ? in.writes : in.reads) |= in.operands[i].registers();
  if (readsDestination(in))
    in.reads |= in.writes;
  addImplicitRegisters(in);
  if (in.unit == Unit::Matrix)
    in.matrix = shapeOf(in.mnemonic);
}

bool Instruction::isAny(std::initializer_list<std::string_view> prefixes) const {
  return std::ranges::any_of(prefixes, [&](std::string_view prefix) { return is(prefix); });
}

bool Instruction::accumulates() const {
  return isAny({"v_fmac_", "v_mac_", "v_pk_fmac_", "v_dot2c_", "v_dot4c_", "v_dot8c_"});
}

bool Instruction::writesLds() const {
  return unit == Unit::Lds ? !isAny({"ds_read", "ds_swizzle", "ds_nop"}) && !mentions("permute")
                           : loadsToLds();
}

bool Instruction::isFloatAtomic() const {
  const bool isAtomic = unit == Unit::Lds || mentions("_atomic_");
  const bool isFloat = mentions("_f32") || mentions("_f64") || mentions("f16");
  return isAtomic && isFloat && mentions("_add_");
}

std::optional<uint64_t> Instruction::branchTarget() const {
  if (!isAny({"s_branch", "s_cbranch_scc", "s_cbranch_vcc", "s_cbranch_exec", "s_call"}))
    return std::nullopt;
  return address + 4 + 4 * int64_t{static_cast<int16_t>(immediate())};
}

} // namespace samebits::emulator
