#include "codegen/audit/audit.h"

#include "emulator/isa/wait_counts.h"
#include "emulator/isa/wait_states.h"

#include <algorithm>
#include <set>

namespace samebits {
namespace {

using emulator::Instruction;
using emulator::Queue;
using emulator::Unit;

constexpr std::string_view floatAdditionSource = "IEEE 754: float addition is not associative";
constexpr std::string_view packedSource = "https://github.com/llvm/llvm-project/issues/206825";
constexpr std::string_view waitSource = "AMD's CDNA3 and CDNA4 ISA guides, on s_waitcnt";

class Audit {
public:
  explicit Audit(std::string_view bytes) : object(emulator::readObjectFile(bytes)) {}

  std::vector<Finding> run() {
    const emulator::Chip* chip = emulator::findChip(object.target);
    for (uint32_t index = 0; index < object.code.size(); ++index) {
      const Instruction& in = object.code[index];
      if (in.isFloatAtomic())
        add(FindingKind::FloatAtomic, index, "a float atomic adds in the order in which waves arrive",
            floatAdditionSource);
      if (chip && chip->cdna4 && in.isPackedF32())
        add(FindingKind::PackedF32, index,
            "on gfx950, packed f32 arithmetic can read stale registers while another wave runs an MFMA",
            packedSource);
      if (chip && queueOf(in) != Queue::None)
        followUntilAwaited(index);
    }
    if (chip)
      for (const emulator::Hazard& hazard : findHazards(object, *chip))
        add(FindingKind::MissingWaitStates, hazard.second, explain(hazard, object), hazard.source);
    std::ranges::sort(findings, {},
                      [](const Finding& finding) { return std::pair(finding.address, finding.kind); });
    return std::move(findings);
  }

private:
  /// Keeps one finding of a kind for each instruction.
  void add(FindingKind kind, uint32_t index, std::string reason, std::string_view source) {
    const Instruction& in = object.code[index];
    if (reported.emplace(kind, index).second)
      findings.push_back({kind, std::string(object.functionAt(in.address)), in.address, in.text,
                          std::move(reason), std::string(source)});
  }

  /// Walks every path from a memory instruction to the wait that covers it.
  void followUntilAwaited(uint32_t start) {
    const Instruction& issued = object.code[start];
    if (issued.writes.empty() && !issued.writesLds())
      return;
    const Queue queue = queueOf(issued);
    // A path is worth following again only if it gets somewhere with fewer instructions queued behind.
    std::map<uint32_t, uint32_t> fewestBehind;
    std::vector<std::pair<uint32_t, uint32_t>> paths;
    for (const uint32_t next : object.successors(start))
      paths.emplace_back(next, 0);
    while (!paths.empty()) {
      auto [index, behind] = paths.back();
      paths.pop_back();
      const auto [known, isNew] = fewestBehind.emplace(index, behind);
      if (!isNew && known->second <= behind)
        continue;
      known->second = behind;
      const Instruction& in = object.code[index];
      if (in.unit == Unit::Control && in.mnemonic == "s_waitcnt" &&
          behind >= leftAfterWait(queue, in.immediate()))
        continue;
      if (isTooEarly(issued, index, behind))
        continue;
      behind += queueOf(in) == queue && queue != Queue::Scalar;
      if (behind < capacityOf(queue))
        for (const uint32_t next : object.successors(index))
          paths.emplace_back(next, behind);
    }
  }

  bool isTooEarly(const Instruction& issued, uint32_t index, uint32_t behind) {
    const Instruction& in = object.code[index];
    if (issued.writes.overlaps(mustHaveArrived(in, queueOf(issued)))) {
      add(FindingKind::MissingWait, index, explainMissingWait(issued, in), waitSource);
      return true;
    }
    return false;
  }

  emulator::ObjectFile object;
  std::vector<Finding> findings;
  std::set<std::pair<FindingKind, uint32_t>> reported;
};

} // namespace

std::string_view nameOf(FindingKind kind) {
  switch (kind) {
  case FindingKind::FloatAtomic: return "float-atomic";
  case FindingKind::PackedF32: return "packed-f32";
  case FindingKind::MissingWaitStates: return "missing-wait-states";
  case FindingKind::MissingWait: return "missing-wait";
  }
  return "";
}

std::vector<Finding> auditCodeObject(std::string_view bytes) {
  return Audit(bytes).run();
}

std::string describe(const Finding& finding) {
  return fmt::format("{}, at {:#x} `{}`: {} ({})", finding.kernel, finding.address, finding.instruction,
                     finding.reason, finding.source);
}

} // namespace samebits
