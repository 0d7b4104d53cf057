// The same expressions are compiled for the host and, by each toolchain, for the GPU. The bits have to agree.
#include "codegen/audit/audit.h"
#include "codegen/toolchain/kernel_compiler.h"
#include "emulator/emulator.h"

#include <fmt/core.h>
#include <gtest/gtest.h>

#include <random>

namespace samebits::emulator {
namespace {

#define SHARED(...)                                                                                          \
  __VA_ARGS__                                                                                                \
  constexpr std::string_view sharedSource = #__VA_ARGS__;

// clang-format off
SHARED(
  using U8 = unsigned char; using I8 = signed char; using U16 = unsigned short; using I16 = short;
  using U32 = unsigned; using I32 = int; using U64 = unsigned long long; using I64 = long long;
  using F16 = _Float16;
  using F16x2 = F16 __attribute__((ext_vector_type(2)));
  using F32x2 = float __attribute__((ext_vector_type(2)));
  using U16x2 = U16 __attribute__((ext_vector_type(2)));
  using I16x2 = I16 __attribute__((ext_vector_type(2)));

  template <typename T> constexpr T as(U64 bits) { T value{}; __builtin_memcpy(&value, &bits, sizeof value); return value; }
  template <typename T> constexpr U64 raw(T value) { U64 bits = 0; __builtin_memcpy(&bits, &value, sizeof value); return bits; }
  template <typename T> constexpr U64 bitsOf(T value) { return value == value ? raw(value) : 1; }
  constexpr U64 bitsOf(F16x2 v) { return bitsOf(F16(v.x)) << 16 | bitsOf(F16(v.y)); }
  constexpr U64 bitsOf(F32x2 v) { return bitsOf(float(v.x)) << 32 | bitsOf(float(v.y)); }
  constexpr U64 bitsOf(U16x2 v) { return raw(v); }
  constexpr U64 bitsOf(I16x2 v) { return raw(v); }
  template <typename T> constexpr T least(T a, T b) { return a < b ? a : b; }
  template <typename T> constexpr T most(T a, T b) { return a > b ? a : b; }
  template <typename T> constexpr T divisor(T b) { return b == 0 || b == T(-1) ? 7 : b; }
  template <typename T> constexpr U32 relations(T a, T b) {
    return (a < b) | (a <= b) << 1 | (a == b) << 2 | (a != b) << 3 | !(a > b) << 4 | !(a >= b) << 5;
  }
  template <typename T> constexpr T quiet(T a) { return a == a ? a + T(0) : T(__builtin_nanf("")); }
  constexpr U64 collatz(U32 n) { U64 steps = 0; for (n = n % 50 + 1; n != 1; ++steps) n = n % 2 ? 3 * n + 1 : n / 2; return steps; }
  template <int Size> constexpr U32 indexed(U32 a, U32 b, U32 c) {
    U32 table[Size] = {};
    for (int i = 0; i < Size; ++i) table[i] = a * i;
    table[b % Size] = c;
    return table[c % Size];
  }
  constexpr U32 lookUp(U32 a) { constexpr U32 primes[] = {2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37, 41, 43, 47, 53, 59, 61, 67}; return primes[a % 19]; }
)

#define INTEGERS(X, T, U) \
  X(T, U(a) + U(b) - U(c)) X(T, T(1ULL * a * b + c)) X(T, a / divisor(b)) X(T, a % divisor(b)) X(T, a / 10 + b % 7) \
  X(T, (a & b) | (~a & c)) X(T, a ^ b ^ ~c) X(T, (a | b) & ~c) X(T, T(U(a) << (b & (8 * sizeof(T) - 1)))) \
  X(T, a >> (b & (8 * sizeof(T) - 1))) X(T, (a >> 3) & 15) X(T, least(a, b)) X(T, most(most(a, b), c)) \
  X(T, least(most(a, T(3)), T(90))) X(T, relations(a, b)) X(T, relations(a, T(-1234567))) X(T, a < 0 ? U(0) - a : a) \
  X(T, float(a)) X(T, double(a)) X(T, __builtin_popcountg(U(a))) X(T, __builtin_clzg(U(a), 99)) \
  X(T, __builtin_ctzg(U(a), 99)) X(T, __builtin_elementwise_add_sat(a, b)) X(T, __builtin_elementwise_sub_sat(a, b))

#define FLOATS(X, T) \
  X(T, T(a + b)) X(T, T(b - a)) X(T, T(-a * __builtin_elementwise_abs(b))) X(T, T(a / b)) X(T, T(T(a * T(4)) + T(0.3))) \
  X(T, __builtin_elementwise_maxnum(quiet(a), quiet(b))) X(T, __builtin_elementwise_minnum(quiet(a), T(0.5))) \
  X(T, __builtin_elementwise_sqrt(a)) X(T, __builtin_elementwise_floor(a)) X(T, __builtin_elementwise_ceil(a)) \
  X(T, __builtin_elementwise_trunc(a)) X(T, __builtin_elementwise_rint(a)) X(T, __builtin_elementwise_copysign(a, b)) \
  X(T, relations(a, b)) X(T, a < b ? -c : b) X(T, __builtin_isnormal(a) + 2 * (a != a)) X(T, float(a)) X(T, double(a)) \
  X(T, a > -6e4F && a < 6e4F ? I32(a) : 0) X(T, a > -1e18F && a < 1e18F ? I64(a) : 0) X(T, a > 0 && a < 4e9F ? U32(a) : 0)

#define EXPRESSIONS(X) \
  INTEGERS(X, U8, U8) INTEGERS(X, I8, U8) INTEGERS(X, U16, U16) INTEGERS(X, I16, U16) INTEGERS(X, U32, U32) \
  INTEGERS(X, I32, U32) INTEGERS(X, U64, U64) INTEGERS(X, I64, U64) FLOATS(X, F16) FLOATS(X, float) FLOATS(X, double) \
  X(float, __builtin_fmaf(a, b, -c)) X(double, __builtin_fma(a, b, c)) X(float, F16(a)) \
  X(float, __builtin_ldexpf(a, I8(raw(b)))) X(float, __builtin_elementwise_maximum(a, b)) \
  X(U32, __builtin_bswap32(a)) X(U32, __builtin_bitreverse32(a)) X(U32, __builtin_rotateleft32(a, b)) \
  X(U32, U64(a) * b >> 32) X(I32, I64(a) * b + c) X(U32, (a & 0xffffff) * (b & 0xffffff) + c) \
  X(U32, (a >> 16) + U8(b >> 8)) X(I32, I16(a) * I8(b >> 16)) X(U32, a >> 16 | (b & 0xffff0000)) X(U32, float(U8(a >> 8))) \
  X(U32, collatz(a)) X(U32, indexed<12>(a, b, c)) X(U32, indexed<100>(a, b, c)) X(U32, lookUp(a)) \
  X(U16x2, a * b + c.yx) X(U16x2, (a - b) >> 3) X(I16x2, __builtin_elementwise_max(a, b.yy) >> 2) \
  X(F16x2, a + b.yx) X(F16x2, -a * F16(2)) X(F32x2, a * b.yx) X(F32x2, a - b.xx) X(F32x2, a + 1.0F)

#define AS_CASE(T, ...) \
  {#T, #__VA_ARGS__, [](U64 x, U64 y, U64 z) { \
     [[maybe_unused]] const T a = as<T>(x), b = as<T>(y), c = as<T>(z); return bitsOf(__VA_ARGS__); }},
// clang-format on

struct Expression {
  std::string_view type;
  std::string_view text;
  U64 (*onHost)(U64, U64, U64);
};
const Expression expressions[] = {EXPRESSIONS(AS_CASE)};

constexpr size_t samples = 1024;

/// The kernel `lanes` takes a sample for each thread, and `waves` one for each workgroup, on the scalar ALU.
std::string kernelSource() {
  std::string body;
  for (size_t index = 0; index < std::size(expressions); ++index)
    body += fmt::format(
        "{{ using T = {}; const T a = as<T>(x), b = as<T>(y), c = as<T>(z); out[{} + i] = bitsOf({}); }}\n",
        expressions[index].type, index * samples, expressions[index].text);
  std::string source(sharedSource);
  for (const auto& [name, index] :
       {std::pair("lanes", "64 * __builtin_amdgcn_workgroup_id_x() + __builtin_amdgcn_workitem_id_x()"),
        std::pair("waves", "__builtin_amdgcn_workgroup_id_x()")})
    source += fmt::format(R"(
      extern "C" __attribute__((global, amdgpu_flat_work_group_size(1, 64)))
      void {}(const U64* __restrict in, U64* __restrict out) {{
        const U32 i = {};
        const U64 x = in[3 * i], y = in[3 * i + 1], z = in[3 * i + 2];
        {} }})",
                          name, index, body);
  return source;
}

/// Random words, mixed with the edge cases of each type.
std::vector<U64> makeInputs() {
  const U64 edges[] = {
      0,          1,          2,          ~0ULL,      0x7f,           0x80,          0x7fff,
      0x8000,     0x3c00,     0x7c00,     0x7bff,     0x03ff,         0xfc00,        0x7fffffff,
      0x80000000, 0x3f800000, 0x7f800000, 0xff800000, 0x7f7fffff,     0x00800000,    0x007fffff,
      0x7e900000, 1ULL << 32, 1ULL << 63, ~0ULL >> 1, 0x3ffULL << 52, 0x7ffULL << 52};
  std::mt19937_64 random(7); // NOLINT(bugprone-random-generator-seed): the same samples each time.
  std::vector<U64> inputs(3 * samples);
  for (U64& input : inputs) {
    const U64 choice = random() % 4;
    input = choice == 0   ? edges[random() % std::size(edges)]
            : choice == 1 ? random() >> random() % 64
                          : random();
  }
  return inputs;
}

class CompiledCode : public testing::TestWithParam<std::tuple<std::string, std::string>> {};

TEST_P(CompiledCode, GivesTheHostsBitsWithoutFalseAlarms) {
  const auto& [target, toolchain] = GetParam();
  const std::string image =
      KernelCompiler(target, findToolchains(target, toolchain)).compile({kernelSource()})[0];
  for (const Finding& finding : auditCodeObject(image))
    ADD_FAILURE() << describe(finding);

  const CodeObject code = CodeObject::load(image);
  const std::vector<U64> inputs = makeInputs();
  for (const auto& [kernel, threads] : {std::pair("lanes", 64U), std::pair("waves", 1U)}) {
    Memory memory;
    memory.map("in", inputs.data(), 8 * inputs.size(), Memory::Access::ReadOnly);
    const auto* out = static_cast<U64*>(memory.allocate("out", 8 * samples * std::size(expressions)));
    const std::array arguments{inputs.data(), out};
    run(code,
        {kernel, {U32{samples} / threads, 1, 1}, {threads, 1, 1}, 0, std::as_bytes(std::span(arguments))},
        memory);
    for (const Expression& expression : expressions) {
      for (size_t i = 0; i < samples; ++i) {
        const U64* const x = &inputs[3 * i];
        if (const U64 expected = expression.onHost(x[0], x[1], x[2]); out[i] != expected) {
          ADD_FAILURE() << fmt::format("{}: {} as {} on {:#x}, {:#x}, {:#x} gives {:#x}, not {:#x}", kernel,
                                       expression.text, expression.type, x[0], x[1], x[2], out[i], expected);
          break;
        }
      }
      out += samples;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Each, CompiledCode,
                         testing::Combine(testing::Values("gfx942", "gfx950"),
                                          testing::Values("hiprtc", "clang")),
                         [](const auto& info) {
                           return std::get<0>(info.param) + "_" + std::get<1>(info.param);
                         });

} // namespace
} // namespace samebits::emulator
