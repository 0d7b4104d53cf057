#include "emulator/execute/transfer.h"

#include "emulator/execute/float_math.h"
#include "emulator/execute/operation.h"
#include "support/dtype.h"

namespace samebits::emulator {

DataShape dataShapeOf(const Instruction& in) {
  struct Type {
    std::string_view name;
    uint32_t bytes;
    bool isSigned = false;
  };
  static constexpr Type types[] = {{"ubyte", 1},        {"sbyte", 1, true}, {"byte", 1},      {"ushort", 2},
                                   {"sshort", 2, true}, {"short", 2},       {"dword", 4},     {"dwordx2", 8},
                                   {"dwordx3", 12},     {"dwordx4", 16},    {"u8", 1},        {"i8", 1, true},
                                   {"b8", 1},           {"u16", 2},         {"i16", 2, true}, {"b16", 2},
                                   {"b32", 4},          {"b64", 8},         {"b96", 12},      {"b128", 16}};
  std::string_view name = in.mnemonic;
  const size_t half = name.find("_d16");
  const auto part = half == std::string_view::npos ? DataShape::Part::Whole
                    : name.ends_with("_hi")        ? DataShape::Part::HighHalf
                                                   : DataShape::Part::LowHalf;
  name = name.substr(0, half);
  const Type* type = findByName(types, name.substr(name.rfind('_') + 1));
  require(type);
  return {type->bytes, type->isSigned, part};
}

// With ECC on, as it is on these chips, a load to half a register clears the other half.
void loadRegisters(const Access& access, const DataShape& shape, uint32_t* rows) {
  withLaneBytes(shape.bytes, [&](auto size) {
    constexpr int bytes = size();
    forEachLane(access.lanes, [&](int lane) {
      const uint8_t* const from = access.host(lane);
      if constexpr (bytes >= 4) {
        for (int i = 0; i < bytes / 4; ++i)
          std::memcpy(&rows[i * waveLanes + lane], from + 4 * i, 4);
      } else {
        uint32_t word = 0;
        std::memcpy(&word, from, bytes);
        if (shape.isSigned)
          word = bytes == 1 ? static_cast<int8_t>(word) : static_cast<int16_t>(word);
        rows[lane] = shape.part == DataShape::Part::Whole     ? word
                     : shape.part == DataShape::Part::LowHalf ? word & 0xffff
                                                              : word << 16;
      }
    });
  });
}

void gatherRegisters(const uint32_t* rows, const DataShape& shape, LaneData& data) {
  const int shift = shape.part == DataShape::Part::HighHalf ? 16 : 0;
  for (int i = 0; i < shape.registers(); ++i)
    for (int lane = 0; lane < waveLanes; ++lane) {
      const uint32_t word = rows[i * waveLanes + lane] >> shift;
      std::memcpy(&data[lane][4 * i], &word, 4);
    }
}

void loadData(const Access& access, LaneData& data) {
  withLaneBytes(access.bytes, [&](auto bytes) {
    forEachLane(access.lanes, [&](int lane) { std::memcpy(data[lane].data(), access.host(lane), bytes()); });
  });
}

void storeData(const Access& access, const LaneData& data) {
  withLaneBytes(access.bytes, [&](auto bytes) {
    forEachLane(access.lanes, [&](int lane) { std::memcpy(access.host(lane), data[lane].data(), bytes()); });
  });
}

struct Atomic::Values {
  uint64_t old;
  uint64_t operand;
  uint64_t compared;
  bool wide;

  bool isBelowAsSigned() const {
    return wide ? static_cast<int64_t>(operand) < static_cast<int64_t>(old)
                : static_cast<int32_t>(operand) < static_cast<int32_t>(old);
  }
  template <typename Function> uint64_t asFloats(Function function) const {
    if (wide)
      return std::bit_cast<uint64_t>(function(std::bit_cast<double>(old), std::bit_cast<double>(operand)));
    return std::bit_cast<uint32_t>(function(std::bit_cast<float>(static_cast<uint32_t>(old)),
                                            std::bit_cast<float>(static_cast<uint32_t>(operand))));
  }
  uint64_t addHalves(float (*widen)(uint16_t), uint16_t (*narrow)(float)) const {
    return narrow(widen(old) + widen(operand)) | uint32_t{narrow(widen(old >> 16) + widen(operand >> 16))}
                                                     << 16;
  }
};

namespace {

struct Update {
  std::string_view name;
  uint64_t (*apply)(const Atomic::Values&);
};

#define UPDATE(name, expression) {name, [](const Atomic::Values& x) -> uint64_t { return expression; }}
constexpr Update updates[] = {
    UPDATE("add", x.old + x.operand),
    UPDATE("sub", x.old - x.operand),
    UPDATE("rsub", x.operand - x.old),
    UPDATE("and", x.old & x.operand),
    UPDATE("or", x.old | x.operand),
    UPDATE("xor", x.old ^ x.operand),
    UPDATE("umin", std::min(x.old, x.operand)),
    UPDATE("umax", std::max(x.old, x.operand)),
    UPDATE("smin", x.isBelowAsSigned() ? x.operand : x.old),
    UPDATE("smax", x.isBelowAsSigned() ? x.old : x.operand),
    UPDATE("inc", x.old >= x.operand ? 0 : x.old + 1),
    UPDATE("dec", x.old == 0 || x.old > x.operand ? x.operand : x.old - 1),
    UPDATE("swap", x.operand),
    UPDATE("cmpswap", x.old == x.compared ? x.operand : x.old),
    UPDATE("fadd", x.asFloats([](auto a, auto b) { return a + b == a + b ? a + b : nanOf<decltype(a)>; })),
    UPDATE("fmin", x.asFloats([](auto a, auto b) { return minNumber(a, b); })),
    UPDATE("fmax", x.asFloats([](auto a, auto b) { return maxNumber(a, b); })),
    UPDATE("pk_add_f16", x.addHalves(f16ToFloat, floatToF16)),
    UPDATE("pk_add_bf16", x.addHalves(bf16ToFloat, floatToBf16)),
};
#undef UPDATE

/// The name in the table above, which follows the global instructions' spelling.
std::string updateNameOf(const Instruction& in) {
  if (in.mentions("pk_add"))
    return in.mentions("bf16") ? "pk_add_bf16" : "pk_add_f16";
  const size_t start = in.unit == Unit::Lds ? 3 : in.mnemonic.find("atomic_") + 7;
  std::string name = in.mnemonic.substr(start, in.mnemonic.find('_', start) - start);
  if (name == "wrxchg" || name == "cmpst")
    return name == "cmpst" ? "cmpswap" : "swap";
  if (in.mentions("_f32") || in.mentions("_f64"))
    return "f" + name;
  if (name == "min" || name == "max")
    return (in.mentions("_i") ? "s" : "u") + name;
  return name;
}

} // namespace

Atomic::Atomic(const Instruction& in)
    : width(in.mnemonic.ends_with("64") || in.mnemonic.ends_with("_x2") ? 8 : 4) {
  const Update* found = findByName(updates, updateNameOf(in));
  require(found && !in.mentions("src2"));
  update = found->apply;
  isCompareSwap = found->name == "cmpswap";
}

bool Atomic::apply(const Access& access, const uint32_t* operand, const uint32_t* compared,
                   uint32_t* returned) const {
  const bool wide = width == 8;
  const auto valueOf = [&](const uint32_t* rows, int lane) {
    return rows[lane] | (wide ? uint64_t{rows[waveLanes + lane]} << 32 : 0);
  };
  bool changed = false;
  forEachLane(access.lanes, [&](int lane) {
    Values values{0, valueOf(operand, lane), isCompareSwap ? valueOf(compared, lane) : 0, wide};
    std::memcpy(&values.old, access.host(lane), width);
    const uint64_t updated = update(values);
    std::memcpy(access.host(lane), &updated, width);
    changed |= std::memcmp(&updated, &values.old, width) != 0;
    for (int half = 0; returned && half <= wide; ++half)
      returned[half * waveLanes + lane] = values.old >> (32 * half);
  });
  return changed;
}

} // namespace samebits::emulator
