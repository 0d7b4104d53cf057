#include "emulator/execute/operation.h"
#include "emulator/execute/vector_step.h"

namespace samebits::emulator {
namespace {

/// For each lane, the lane that DPP gives it its first source from, or -1.
using LaneMap = std::array<int8_t, waveLanes>;

int dppSourceOf(const Instruction& in, int lane) {
  const int row = lane & ~15;
  const int column = lane & 15;
  const auto inRow = [&](int64_t other) {
    return other >= 0 && other < 16 ? row + static_cast<int>(other) : -1;
  };
  const auto& [control, value] = in.modifiers.at(0);
  const int64_t amount = in.number(control);
  if (control == "quad_perm")
    return (lane & ~3) + (in.list(control, 0, 2) >> (lane & 3) * 2 & 3);
  if (control == "row_shl" || control == "row_shr")
    return inRow(control == "row_shl" ? column + amount : column - amount);
  if (control == "row_ror" || control == "row_newbcast")
    return inRow(control == "row_ror" ? (column - amount) & 15 : amount);
  if (control == "row_mirror" || control == "row_half_mirror")
    return lane ^ (control == "row_mirror" ? 15 : 7);
  if (control == "row_bcast")
    return amount == 15 ? row - 1 : lane >= 32 ? 31 : -1;
  if (control == "wave_shl" || control == "wave_shr")
    return control == "wave_shr" ? lane - 1 : lane < 63 ? lane + 1 : -1;
  require(control == "wave_rol" || control == "wave_ror");
  return (lane + (control == "wave_rol" ? 1 : -1)) & 63;
}

Operation bindDpp(const Instruction& in) {
  VectorStep step = planVectorStep(in);
  const int permuted = in.is("v_sub") && in.mentions("rev_");
  LaneMap from{};
  LaneMask enabled = 0;
  for (int lane = 0; lane < waveLanes; ++lane) {
    from[lane] = static_cast<int8_t>(dppSourceOf(in, lane));
    const bool isEnabled =
        (in.number("row_mask", 15) >> lane / 16) & (in.number("bank_mask", 15) >> lane / 4 % 4) & 1;
    enabled |= LaneMask{isEnabled} << lane;
  }
  return vectorised([=, readsZero = in.has("bound_ctrl")](Wave& wave) SAMEBITS_INLINE {
    const bool flushes = !wave.keepsF32Denormals();
    VectorStep::Inputs inputs;
    step.fetch(wave, inputs, flushes);
    const LaneMask exec = wave.exec();
    LaneMask valid = 0;
    Rows<2> moved;
    for (int half = 0; half <= step.sources[permuted].wide; ++half)
      for (int lane = 0; lane < waveLanes; ++lane) {
        const bool isValid = from[lane] >= 0 && (exec >> from[lane] & 1);
        moved.row(half)[lane] = isValid ? inputs.rows[permuted][half * waveLanes + from[lane]] : 0;
        valid |= LaneMask{isValid} << lane;
      }
    inputs.rows[permuted] = moved.words;
    Rows<3> result;
    step.loop(inputs.rows.data(), result.words);
    step.result.write(wave, result.words, exec & enabled & (readsZero ? allLanes : valid), flushes);
  });
}

Operation bindPacked(const Instruction& in) {
  return vectorised([steps = std::array{planVectorStep(in, 0), planVectorStep(in, 1)}](Wave& wave)
                        SAMEBITS_INLINE {
                          const bool flushes = !wave.keepsF32Denormals();
                          VectorStep::Inputs inputs;
                          std::array<Rows<3>, 2> results;
                          for (int half = 0; half < 2; ++half) {
                            steps[half].fetch(wave, inputs, flushes);
                            steps[half].loop(inputs.rows.data(), results[half].words);
                          }
                          for (int half = 0; half < 2; ++half)
                            steps[half].result.write(wave, results[half].words, wave.exec(), flushes);
                        });
}

/// The step with the registers that s_set_gpr_idx_on makes it use.
VectorStep withIndexedRegisters(VectorStep step, const Wave& wave) {
  const auto shift = [&](int& first) {
    first += static_cast<int>(wave.scalars[reg::m0] & 0xff);
    if (first + 2 > reg::count)
      wave.abort("it indexes past the last vector register");
  };
  for (int i = 0; i < 3; ++i)
    if ((wave.indexedOperands >> i & 1) && step.sources[i].kind == VectorSource::Kind::Vector)
      shift(step.sources[i].first);
  if (wave.indexedOperands & 8)
    shift(step.result.first);
  return step;
}

SAMEBITS_INLINE inline void execute(const VectorStep& step, bool isPlain, Wave& wave) {
  const bool flushes = !wave.keepsF32Denormals();
  const LaneMask exec = wave.exec();
  VectorStep::Inputs inputs;
  step.fetch(wave, inputs, flushes);
  if (isPlain && exec == allLanes && !flushes)
    return step.loop(inputs.rows.data(), wave.vector(step.result.first));
  Rows<3> result;
  step.loop(inputs.rows.data(), result.words);
  step.result.write(wave, result.words, exec, flushes);
}

void executeIndexed(const VectorStep& step, Wave& wave) {
  execute(withIndexedRegisters(step, wave), false, wave);
}

} // namespace

Operation bindVectorAlu(const Instruction& in) {
  if (in.is("v_nop"))
    return [](Wave&) {};
  if (Operation move = bindLaneMove(in))
    return move;
  if (in.dpp)
    return bindDpp(in);
  if (in.is("v_pk_"))
    return bindPacked(in);
  const VectorStep step = planVectorStep(in);
  return vectorised([step, isPlain = step.result.isPlain()](Wave& wave) SAMEBITS_INLINE {
    if (wave.indexedOperands != 0) [[unlikely]]
      executeIndexed(step, wave);
    else
      execute(step, isPlain, wave);
  });
}

} // namespace samebits::emulator
