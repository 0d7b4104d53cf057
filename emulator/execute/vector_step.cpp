// Finds the lane loop for a vector instruction, and turns its modifiers into sources and a result.
#include "emulator/execute/vector_step.h"

#include "emulator/execute/operation.h"

#include <map>

namespace samebits::emulator {
namespace {

bool isWide(LaneType type) {
  return type == LaneType::U64 || type == LaneType::I64 || type == LaneType::F64;
}
bool isNarrow(LaneType type) {
  return type == LaneType::U16 || type == LaneType::I16 || type == LaneType::F16;
}

bool replace(std::string& name, std::string_view part, std::string_view with) {
  const size_t at = name.find(part);
  if (at != std::string::npos)
    name.replace(at, part.size(), with);
  return at != std::string::npos;
}

const LaneOp* findExact(std::string_view name) {
  static const auto byName = [] {
    std::map<std::string_view, const LaneOp*> all;
    for (const auto& table : {integerLaneOps(), floatLaneOps()})
      for (const LaneOp& op : table)
        all[op.name] = &op;
    for (const auto& [alias, original] : std::initializer_list<std::pair<std::string_view, std::string_view>>{
             {"v_accvgpr_read_b32", "v_mov_b32"},
             {"v_accvgpr_write_b32", "v_mov_b32"},
             {"v_accvgpr_mov_b32", "v_mov_b32"},
             {"v_add_i32", "v_add_u32"},
             {"v_sub_i32", "v_sub_u32"},
             {"v_mad_i16", "v_mad_u16"},
             {"v_mad_legacy_u16", "v_mad_u16"},
             {"v_mad_legacy_i16", "v_mad_u16"},
             {"v_rcp_iflag_f32", "v_rcp_f32"}})
      all[alias] = all.at(original);
    return all;
  }();
  const auto found = byName.find(name);
  return found == byName.end() ? nullptr : found->second;
}

/// A 16-bit operation without a loop of its own is the 32-bit one, on widened operands.
LaneOp findOp(std::string name) {
  if (const LaneOp* op = findExact(name))
    return *op;
  require(name.ends_with("16") && !name.starts_with("v_cvt"));
  const char letter = name[name.size() - 3];
  const LaneType type = letter == 'f' ? LaneType::F16 : letter == 'i' ? LaneType::I16 : LaneType::U16;
  const LaneOp* wider = findExact(name.replace(name.size() - 2, 2, "32"));
  require(wider);
  LaneOp op = *wider;
  const bool compares = op.result == LaneType::Mask;
  op.result = compares ? op.result : type;
  for (LaneType& source : std::span(op.sources).first(compares ? 2 : 3))
    source = source == LaneType::None ? source : type;
  return op;
}

Operand integerOperand(int64_t value) {
  return {.kind = Operand::Kind::Integer, .integer = value};
}

/// Rewrites v_cmpx_lt_f32 as v_cmp_f32, and returns the outcomes that it accepts.
uint32_t takeRelation(std::string& name) {
  static constexpr std::array<std::string_view, 16> relations{
      "f", "lt", "eq", "le", "gt", "lg", "ge", "o", "u", "nge", "nlg", "ngt", "nle", "neq", "nlt", "tru"};
  const size_t start = std::string_view("v_cmp_").size();
  const size_t length = name.rfind('_') - start;
  const std::string relation = name.substr(start, length);
  name.erase(start, length + 1);
  const auto* found = std::ranges::find(relations, relation == "ne"  ? "lg"
                                                   : relation == "t" ? "o"
                                                                     : relation);
  require(found != relations.end());
  return found - relations.begin();
}

class Planner {
public:
  Planner(const Instruction& in, int half)
      : in(in), half(half), isPacked(in.is("v_pk_")), isMixed(in.is("v_fma_mix")),
        operands(in.operands.begin() + in.destinations, in.operands.end()) {}

  VectorStep plan() {
    op = findLoop();
    VectorStep step{.loop = useWideLoops() ? op.wide : op.portable};
    for (int i = 0; i < maxLaneSources && op.sources[i] != LaneType::None; ++i)
      step.sources[step.sourceCount++] = planSource(i);
    if (in.mentions("rev_") && in.is("v_sub"))
      std::swap(step.sources[0], step.sources[1]);
    step.result = planResult();
    return step;
  }

private:
  /// Also adds the operands that the instruction implies.
  LaneOp findLoop() {
    std::string name = in.mnemonic;
    if (in.hasFnuz && (name.ends_with("_fp8") || name.ends_with("_bf8")))
      name += " fnuz";
    replace(name, "v_pk_", "v_");
    replace(name, "v_cmpx", "v_cmp");
    if (in.is("v_sub"))
      replace(name, "rev_", "_");
    for (const std::string_view form : {"v_fmac_", "v_fmamk_", "v_fmaak_"})
      replace(name, form, "v_fma_");
    if (in.is("v_dot"))
      replace(name, "c_", "_");
    if (in.accumulates())
      operands.push_back(in.operands.at(0));
    if (in.is("v_cmp") && !in.mentions("class"))
      operands.push_back(integerOperand(takeRelation(name)));
    if (in.is("v_bitop3"))
      operands.push_back(integerOperand(in.number("bitop3")));
    if (in.is("v_div_fmas"))
      operands.push_back({.kind = Operand::Kind::Register, .first = reg::vcc, .count = 2});
    if (isMixed)
      return mixedFma();
    const bool isFloat = in.mentions("_f16") || in.mentions("_f32") || in.mentions("_f64");
    return findOp(in.has("clamp") && !isFloat ? name + " clamp" : name);
  }

  LaneOp mixedFma() const {
    LaneOp fma = findOp("v_fma_f32");
    for (int i = 0; i < 3; ++i)
      if (bit("op_sel_hi", i))
        fma.sources[i] = LaneType::F16;
    if (in.mnemonic.ends_with("f16"))
      fma.result = LaneType::F16;
    return fma;
  }

  bool bit(std::string_view list, int index, uint32_t absent = 0) const {
    return in.list(list, absent) >> index & 1;
  }

  Field sdwaField(std::string_view modifier, bool isSigned) const {
    const std::string_view choice = in.word(modifier).value_or("DWORD");
    const uint8_t width = choice == "DWORD" ? 32 : choice.starts_with("WORD") ? 16 : 8;
    return {static_cast<uint8_t>(width == 32 ? 0 : (choice.back() - '0') * width), width, isSigned};
  }

  uint64_t constantOf(const Operand& operand, LaneType type) const {
    if (operand.kind == Operand::Kind::Float && isNarrow(type) && in.mentions("bf16"))
      return floatToBf16(static_cast<float>(operand.real));
    if (operand.kind == Operand::Kind::Float &&
        (type == LaneType::F16 || (isNarrow(type) && in.mentions("_f16"))))
      return floatToF16(static_cast<float>(operand.real));
    const uint64_t value = ScalarSource(operand, isWide(type)).constantValue();
    // A literal has 32 bits: the upper ones of an f64, and the lower ones of an integer.
    const bool isLiteral = operand.kind == Operand::Kind::Integer && operand.integer > 64 && value >> 32 == 0;
    if (isLiteral && type == LaneType::F64)
      return value << 32;
    return isLiteral && type == LaneType::I64 ? static_cast<int32_t>(value) : value;
  }

  VectorSource planSource(int index) const {
    using Kind = VectorSource::Kind;
    const LaneType type = op.sources[index];
    if (in.is("v_mbcnt") && index == 2)
      return {.kind = Kind::LaneNumber, .type = type};
    const Operand& operand = operands.at(index);
    VectorSource source{.type = type, .wide = isWide(type), .first = operand.first};
    if (!operand.isRegister())
      source.constant = constantOf(operand, type);
    else
      source.kind = type == LaneType::Mask ? Kind::Mask : operand.isVector() ? Kind::Vector : Kind::Scalar;
    require(type != LaneType::Mask || (operand.isRegister() && !operand.isVector()));
    require(!source.wide || !operand.isRegister() || operand.count == 2);

    bool upper = isPacked && half ? bit("op_sel_hi", index, 7) : bit("op_sel", index);
    if (in.is("v_pk_mov"))
      upper = bit("op_sel", half);
    if (in.sdwa && index < 2)
      source.selected = sdwaField(index ? "src1_sel" : "src0_sel", operand.signExtend);
    if (isNarrow(type)) {
      source.narrowed = {static_cast<uint8_t>(upper ? 16 : 0), 16, type == LaneType::I16};
    } else if (isPacked && upper) {
      ++source.first;
      source.constant >>= 32;
    }
    const uint32_t sign = type == LaneType::U16 ? 0x8000 : 0x80000000;
    source.cleared = operand.absolute ? sign : 0;
    source.flipped = operand.negate || (isPacked && bit(half ? "neg_hi" : "neg_lo", index)) ? sign : 0;
    source.modified =
        !source.selected.isWhole() || !source.narrowed.isWhole() || source.cleared || source.flipped;
    return source;
  }

  VectorResult planResult() const {
    VectorResult result{.type = op.result, .wide = isWide(op.result), .setsExec = in.is("v_cmpx")};
    if (op.result == LaneType::Mask || in.destinations == 2)
      result.flags = scalarRegister(in.operands.at(in.destinations - 1), 2);
    if (op.result == LaneType::Mask)
      return result;
    result.first = vectorRegister(in.operands.at(0), result.wide ? 2 : 1);
    if (op.result == LaneType::F32 || op.result == LaneType::F16 || op.result == LaneType::F64) {
      result.scale = static_cast<float>(in.number("mul", 1)) / static_cast<float>(in.number("div", 1));
      result.clamps = in.has("clamp");
    }
    if (isNarrow(op.result)) {
      // The instructions that have op_sel keep the register's other half, and older ones clear it.
      const bool upper = isPacked ? half : isMixed ? in.is("v_fma_mixhi") : bit("op_sel", in.sources());
      result.field = {static_cast<uint8_t>(upper ? 16 : 0), 16};
      result.preserves =
          isPacked || in.isAny({"v_add_i16", "v_sub_i16"}) || (in.sources() == 3 && !in.mentions("legacy"));
    } else if (isPacked) {
      result.first += half;
    }
    if (const Field field = sdwaField("dst_sel", in.word("dst_unused") == "UNUSED_SEXT"); !field.isWhole()) {
      result.field = field;
      result.preserves = in.word("dst_unused") == "UNUSED_PRESERVE";
    }
    return result;
  }

  const Instruction& in;
  int half;
  bool isPacked;
  bool isMixed;
  std::vector<Operand> operands;
  LaneOp op;
};

} // namespace

VectorStep planVectorStep(const Instruction& in, int half) {
  // Selects and negations on the halves of a dot product's operands are not modelled.
  require(!in.is("v_dot") || in.modifiers.empty());
  if (!in.is("v_pk_mov") || half == 0)
    return Planner(in, half).plan();
  Instruction second = in;
  second.operands.erase(second.operands.begin() + 1);
  return Planner(second, half).plan();
}

} // namespace samebits::emulator
