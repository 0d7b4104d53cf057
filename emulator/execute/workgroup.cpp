#include "emulator/execute/workgroup.h"

#include "emulator/execute/wave_checks.h"
#include "support/interrupt.h"

#include <algorithm>
#include <cfenv>

namespace samebits::emulator {
namespace {

/// The host may have asked for another rounding or for flushed denormals, as PyTorch lets its users do.
class DefaultFloatEnvironment {
public:
  DefaultFloatEnvironment() {
    std::fegetenv(&saved);
    std::fesetenv(FE_DFL_ENV);
  }
  ~DefaultFloatEnvironment() { std::fesetenv(&saved); }

private:
  std::fenv_t saved{};
};

uint64_t& countOf(Statistics& statistics, const Instruction& in) {
  switch (in.unit) {
  case Unit::Matrix: return statistics.mfma;
  case Unit::VectorAlu: return statistics.vectorAlu;
  case Unit::Transcendental: return statistics.transcendental;
  case Unit::Lds: return statistics.lds;
  case Unit::VectorMemory: return statistics.vectorMemory;
  default: return in.is("s_barrier") ? statistics.barriers : statistics.scalar;
  }
}

} // namespace

Workgroup::Workgroup(Dispatch& dispatch)
    : dispatch(dispatch), waves(dispatch.waves), executed(dispatch.program.steps.size()) {
  for (Wave& wave : waves) {
    wave.index = static_cast<int>(&wave - waves.data());
    wave.workgroup = this;
    wave.vectors = std::make_unique_for_overwrite<Rows<reg::count - reg::firstVector>>();
  }
}

void Workgroup::poison(Wave& wave, uint32_t pattern) const {
  const Program& program = dispatch.program;
  wave.scalars.fill(pattern);
  std::fill_n(wave.vector(reg::firstVector), program.usedVectors * waveLanes, pattern);
  std::fill_n(wave.vector(reg::firstAccumulator), program.usedAccumulators * waveLanes, pattern);
  wave.scratch.assign(size_t{dispatch.scratchBytes} * waveLanes, 0xff);
  wave.scc = pattern & 1;
}

void Workgroup::start(uint32_t workgroupNumber, std::vector<Trace>* traces) {
  const auto& grid = dispatch.launch.grid;
  number = workgroupNumber;
  id = {number % grid[0], number / grid[0] % grid[1], number / grid[0] / grid[1]};
  phase = 0;
  acquiredAt = 0;
  turn = 0;
  random = Random(Random(dispatch.options.scheduleSeed).next() + number);
  // A NaN as f32 and as two f16 or bf16. The other bits vary, so that a use as an integer shows too.
  const uint32_t pattern = 0x7fc07fc0 | random.next();
  lds.reset(dispatch.ldsBytes, dispatch.waves, pattern, dispatch.options.checks);
  if (traces)
    traces->assign(waves.size(), {});
  for (Wave& wave : waves) {
    poison(wave, pattern);
    dispatch.startWave(wave, id);
    wave.status = Wave::Status::Running;
    wave.indexedOperands = 0;
    wave.trace = traces ? &(*traces)[wave.index] : nullptr;
    resetChecks(wave, dispatch.program);
  }
  ++statistics.workgroups;
}

Wave* Workgroup::chooseWave() {
  const size_t first = dispatch.options.scheduleSeed ? random.below(waves.size()) : turn;
  for (size_t i = 0; i < waves.size(); ++i) {
    Wave& wave = waves[(first + i) % waves.size()];
    if (wave.status == Wave::Status::Running) {
      turn = wave.index + 1;
      return &wave;
    }
  }
  return nullptr;
}

bool Workgroup::run() {
  const DefaultFloatEnvironment environment;
  const uint64_t longestTurn = std::max(1U, dispatch.options.longestTurn);
  while (true) {
    while (Wave* wave = chooseWave()) {
      checkInterrupt();
      execute(*wave, dispatch.options.scheduleSeed ? 1 + random.below(longestTurn) : longestTurn);
      if (wave->status == Wave::Status::Yielded) {
        wave->status = Wave::Status::Running;
        lastToYield = wave;
        return false;
      }
    }
    if (std::ranges::all_of(waves, [](const Wave& wave) { return wave.status == Wave::Status::Ended; }))
      return true;
    for (Wave& wave : waves)
      if (wave.status == Wave::Status::AtBarrier)
        wave.status = Wave::Status::Running;
    lds.passBarrier();
    ++phase;
  }
}

void Workgroup::execute(Wave& wave, uint64_t budget) {
  const Step* const steps = dispatch.program.steps.data();
  const bool checks = dispatch.options.checks;
  for (; budget != 0 && wave.status == Wave::Status::Running; --budget) {
    const uint32_t index = wave.next++;
    const Step& step = steps[index];
    ++executed[index];
    if (wave.trace)
      wave.trace->events.push_back({index});
    if (checks)
      checkBefore(step, wave, dispatch);
    step.execute(wave);
    if (checks)
      recordAfter(step, wave, lds);
  }
}

Statistics Workgroup::total() const {
  Statistics sum = statistics;
  for (size_t index = 0; index < dispatch.object.code.size(); ++index) {
    const Instruction& in = dispatch.object.code[index];
    const uint64_t count = executed[index];
    sum.instructions += count;
    countOf(sum, in) += count;
    sum.mfmaFlop += count * in.matrix.flop();
    if (in.unit == Unit::Lds || in.unit == Unit::VectorMemory)
      sum.floatAtomics += in.isFloatAtomic() ? count : 0;
  }
  return sum;
}

} // namespace samebits::emulator
