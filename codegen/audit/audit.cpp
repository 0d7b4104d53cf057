#include "codegen/audit/audit.h"

#include "codegen/audit/masked_copies.h"
#include "codegen/audit/missing_waits.h"
#include "emulator/isa/wait_states.h"

#include <fmt/core.h>

#include <algorithm>
#include <span>

namespace samebits::inline codegen {
namespace {

/// Whether this is a compare-and-swap in a short loop that adds floats, which is what compilers make of an
/// atomic addition that the chip lacks for the type or the scope.
bool retriesFloatAddition(const emulator::ObjectFile& object, uint32_t index) {
  constexpr uint32_t longestLoop = 40;
  const emulator::Instruction& swap = object.code[index];
  if (!swap.mentions("_cmpswap") && !swap.is("ds_cmpst"))
    return false;
  for (uint32_t last = index + 1; last < std::min<size_t>(index + longestLoop, object.code.size()); ++last) {
    const auto first = object.indexAt(object.code[last].branchTarget().value_or(0));
    if (first && *first <= index && last - *first < longestLoop)
      return std::ranges::any_of(std::span(object.code).subspan(*first, last - *first), [](const auto& in) {
        return in.isAny({"v_add_f", "v_sub_f", "v_subrev_f", "v_pk_add_f", "v_fma", "v_pk_fma"});
      });
  }
  return false;
}

} // namespace

std::string_view nameOf(FindingKind kind) {
  switch (kind) {
  case FindingKind::FloatAtomic: return "float-atomic";
  case FindingKind::PackedF32: return "packed-f32";
  case FindingKind::MissingWaitStates: return "missing-wait-states";
  case FindingKind::MissingWait: return "missing-wait";
  case FindingKind::MaskedCopy: return "masked-copy";
  }
  return "";
}

std::vector<Finding> auditCodeObject(std::string_view bytes) {
  const emulator::ObjectFile object = emulator::readObjectFile(bytes);
  // One finding of a kind for each instruction, by address.
  std::map<std::pair<uint32_t, FindingKind>, Finding> findings;
  const auto add = [&](FindingKind kind, uint32_t index, std::string_view reason, std::string_view source) {
    const emulator::Instruction& in = object.code[index];
    findings.emplace(std::pair(index, kind),
                     Finding{kind, std::string(object.functionAt(in.address)), in.address, in.text,
                             std::string(reason), std::string(source)});
  };

  // The rules of waiting are known for the emulator's chips only.
  const emulator::Chip* chip = emulator::findChip(object.target);
  for (uint32_t index = 0; index < object.code.size(); ++index) {
    if (object.code[index].isFloatAtomic() || retriesFloatAddition(object, index))
      add(FindingKind::FloatAtomic, index, "a float atomic adds in the order in which waves arrive",
          "IEEE 754: float addition is not associative");
    if (chip && chip->cdna4 && object.code[index].isPackedF32())
      add(FindingKind::PackedF32, index,
          "on gfx950, packed f32 arithmetic can read stale registers while another wave runs an MFMA",
          "https://github.com/llvm/llvm-project/issues/206825");
  }
  if (chip) {
    for (const MaskedCopies& copies : findMaskedCopies(object))
      add(FindingKind::MaskedCopy, copies.first,
          "where lanes join, it runs before their mask is restored, so some miss it",
          "the output of LLVM 21");
    for (const MissingWait& wait : findMissingWaits(object))
      add(FindingKind::MissingWait, wait.index, wait.reason, wait.source);
    for (const emulator::Hazard& hazard : findHazards(object, *chip))
      add(FindingKind::MissingWaitStates, hazard.second, explain(hazard, object), hazard.source);
  }

  std::vector<Finding> ordered;
  ordered.reserve(findings.size());
  for (auto& [place, finding] : findings)
    ordered.push_back(std::move(finding));
  return ordered;
}

std::string describe(const Finding& finding) {
  return fmt::format("{}, at {:#x} `{}`: {} ({})", finding.kernel, finding.address, finding.instruction,
                     finding.reason, finding.source);
}

} // namespace samebits::inline codegen
