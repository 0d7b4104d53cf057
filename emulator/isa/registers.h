#pragma once

#include <array>
#include <cstdint>
#include <string>

namespace samebits::emulator {

/// One numbering for all registers: scalars as the hardware encodes them, then VGPRs, then AGPRs.
namespace reg {
inline constexpr int vcc = 106;
inline constexpr int m0 = 124;
inline constexpr int exec = 126;
inline constexpr int firstVector = 128;
inline constexpr int firstAccumulator = 384;
inline constexpr int count = 640;
} // namespace reg

/// "s4", "v17", "a0", "vcc_lo", ...
std::string registerName(int index);

class RegisterSet {
public:
  constexpr RegisterSet() = default;
  constexpr RegisterSet(int first, int count) {
    for (int index = first; index < first + count; ++index)
      words[index / 64] |= uint64_t{1} << (index % 64);
  }

  RegisterSet& operator|=(const RegisterSet& other) {
    for (size_t i = 0; i < words.size(); ++i)
      words[i] |= other.words[i];
    return *this;
  }
  RegisterSet operator|(const RegisterSet& other) const { return RegisterSet(*this) |= other; }
  RegisterSet operator&(const RegisterSet& other) const {
    RegisterSet both;
    for (size_t i = 0; i < words.size(); ++i)
      both.words[i] = words[i] & other.words[i];
    return both;
  }
  bool operator==(const RegisterSet&) const = default;

  bool overlaps(const RegisterSet& other) const {
    uint64_t common = 0;
    for (size_t i = 0; i < words.size(); ++i)
      common |= words[i] & other.words[i];
    return common != 0;
  }
  bool empty() const { return !overlaps(*this); }
  /// The lowest register of a set that is not empty.
  int first() const;

private:
  std::array<uint64_t, reg::count / 64> words{};
};

inline constexpr RegisterSet scalarRegisters(0, reg::firstVector);
inline constexpr RegisterSet vectorRegisters(reg::firstVector, reg::count - reg::firstVector);
inline constexpr RegisterSet vccRegisters(reg::vcc, 2);
inline constexpr RegisterSet execRegisters(reg::exec, 2);
inline constexpr RegisterSet m0Register(reg::m0, 1);

} // namespace samebits::emulator
