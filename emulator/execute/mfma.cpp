// D = A B + C on the matrix core, for the single-block shapes of size 32 and 16.
//
// The lanes form 64 / size groups of `size`. Lane i of group g holds a run of row i of A and of column i of
// B: k from g * run on, where run = depth / groups. It holds column i of C and D, in which register r is row
// 4 * (r / 4 * groups + g) + r % 4.
#include "emulator/execute/mfma_rounding.h"
#include "emulator/execute/workgroup.h"
#include "support/dtype.h"

#include <cmath>

namespace samebits::emulator {
namespace {

enum class Input : uint8_t { BF16, F16, F32 };

constexpr int maxRun = 8;
constexpr int maxResultRegisters = 16;

/// A or B as f32: element [j][lane] is the j-th of that lane's run.
struct alignas(64) Factor {
  float elements[maxRun][waveLanes];
};

template <float (*Widen)(uint16_t)>
SAMEBITS_INLINE inline void split(const uint32_t* row, float* low, float* high) {
  SAMEBITS_EACH_LANE(lane) {
    low[lane] = Widen(row[lane]);
    high[lane] = Widen(row[lane] >> 16);
  }
}

template <int Size> struct Mfma {
  static constexpr int groups = waveLanes / Size;
  static constexpr int resultRegisters = Size * Size / waveLanes;

  Input input;
  int run;
  int a, b, c, d; ///< Registers; c is -1 for a constant.
  uint32_t constant;

  static constexpr int rowOf(int resultRegister, int group) {
    return 4 * (resultRegister / 4 * groups + group) + resultRegister % 4;
  }

  SAMEBITS_INLINE void widen(const uint32_t* rows, Factor& factor) const {
    if (input == Input::F32) {
      std::memcpy(factor.elements[0], rows, sizeof(Rows<1>));
      return;
    }
    for (int j = 0; j < run; j += 2, rows += waveLanes) {
      float* const low = factor.elements[j];
      float* const high = factor.elements[j + 1];
      input == Input::BF16 ? split<bf16ToFloat>(rows, low, high) : split<f16ToFloat>(rows, low, high);
    }
  }

  /// One register's 64 sums stay in host registers while k runs.
  SAMEBITS_INLINE void accumulateInOrder(const Factor& left, const Factor& right, int resultRegister,
                                         float* sums) const {
    for (int kGroup = 0; kGroup < groups; ++kGroup)
      for (int j = 0; j < run; ++j) {
        const float* const rows = &left.elements[j][kGroup * Size];
        const float* const columns = &right.elements[j][kGroup * Size];
#pragma GCC unroll 4
        for (int group = 0; group < groups; ++group) {
          const float row = rows[rowOf(resultRegister, group)];
#pragma GCC unroll 32
          for (int column = 0; column < Size; ++column)
            sums[group * Size + column] = std::fma(row, columns[column], sums[group * Size + column]);
        }
      }
  }

  void accumulateAsCdna3(const Factor& left, const Factor& right, int resultRegister, float* sums) const {
    for (int lane = 0; lane < waveLanes; ++lane)
      for (int first = 0; first < run * groups; first += cdna3GroupSize) {
        std::array<float, cdna3GroupSize> row;
        std::array<float, cdna3GroupSize> column;
        for (int k = first; k < first + cdna3GroupSize; ++k) {
          row[k - first] = left.elements[k % run][k / run * Size + rowOf(resultRegister, lane / Size)];
          column[k - first] = right.elements[k % run][k / run * Size + lane % Size];
        }
        sums[lane] = addGroupAsCdna3(row, column, sums[lane], input == Input::F16 ? -14 : -126);
      }
  }

  template <bool AsCdna3>
  SAMEBITS_INLINE void multiply(const Factor& left, const Factor& right, const uint32_t* addend,
                                uint32_t* result) const {
    for (int r = 0; r < resultRegisters; ++r) {
      alignas(64) float sums[waveLanes];
      std::memcpy(sums, addend + (c < 0 ? 0 : r * waveLanes), sizeof sums);
      if constexpr (AsCdna3)
        accumulateAsCdna3(left, right, r, sums);
      else
        accumulateInOrder(left, right, r, sums);
      uint32_t* const row = result + r * waveLanes;
#pragma GCC unroll 64
      for (int lane = 0; lane < waveLanes; ++lane)
        row[lane] = std::isnan(sums[lane]) ? 0x7fc00000 : std::bit_cast<uint32_t>(sums[lane]);
    }
  }

  /// The matrix core ignores the exec mask.
  SAMEBITS_INLINE void operator()(Wave& wave) const {
    Factor left;
    Factor right;
    widen(wave.vector(a), left);
    widen(wave.vector(b), right);
    Rows<maxResultRegisters> copy;
    const uint32_t* addend = copy.words;
    if (c >= 0)
      addend = wave.vector(c);
    else
      std::fill_n(copy.words, waveLanes, constant);
    // The first results would land on accumulators that are still to be read.
    if (c >= 0 && c < d && d < c + resultRegisters)
      addend = std::copy_backward(addend, addend + Size * Size, copy.words + Size * Size);
    if (input != Input::F32 && wave.workgroup->dispatch.options.mfmaRounding == MfmaRounding::Cdna3)
      multiply<true>(left, right, addend, wave.vector(d));
    else
      multiply<false>(left, right, addend, wave.vector(d));
  }
};

template <int Size> Operation bindShape(const Instruction& in, Input input) {
  using Shape = Mfma<Size>;
  const int run = in.matrix.depth / Shape::groups;
  const int factorRegisters = input == Input::F32 ? run : run / 2;
  require(run <= maxRun);
  const Operand& addend = in.source(2);
  return vectorised(Shape{
      .input = input,
      .run = run,
      .a = vectorRegister(in.source(0), factorRegisters),
      .b = vectorRegister(in.source(1), factorRegisters),
      .c = addend.isRegister() ? vectorRegister(addend, Shape::resultRegisters) : -1,
      .d = vectorRegister(in.operands.at(0), Shape::resultRegisters),
      .constant = addend.isRegister() ? 0 : static_cast<uint32_t>(ScalarSource(addend).constantValue())});
}

} // namespace

Operation bindMatrix(const Instruction& in) {
  const MatrixShape& shape = in.matrix;
  require(in.is("v_mfma_f32") && shape.blocks == 1 && in.modifiers.empty());
  require(shape.input == "bf16" || shape.input == "f16" || shape.input == "f32");
  const Input input = shape.input == "bf16" ? Input::BF16 : shape.input == "f16" ? Input::F16 : Input::F32;
  return shape.size == 32 ? bindShape<32>(in, input) : bindShape<16>(in, input);
}

} // namespace samebits::emulator
