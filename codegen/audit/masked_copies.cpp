#include "codegen/audit/masked_copies.h"

#include <set>

namespace samebits::inline codegen {

using emulator::Instruction;

bool followsMask(const Instruction& instruction) {
  return (instruction.isVectorArithmetic() && !instruction.isAny({"v_readlane", "v_writelane"})) ||
         instruction.is("scratch_");
}

std::vector<MaskedCopies> findMaskedCopies(const emulator::ObjectFile& object) {
  std::set<uint32_t> targets;
  std::set<uint32_t> joins;
  for (const Instruction& branch : object.code)
    if (const auto target = branch.branchTarget() ? object.indexAt(*branch.branchTarget()) : std::nullopt) {
      targets.insert(*target);
      if (branch.is("s_cbranch_execz"))
        joins.insert(*target);
    }
  std::vector<MaskedCopies> found;
  for (const uint32_t join : joins) {
    std::optional<uint32_t> first;
    for (uint32_t index = join; index < object.code.size() && (index == join || !targets.contains(index));
         ++index) {
      const Instruction& in = object.code[index];
      if (in.writes.overlaps(emulator::execRegisters)) {
        if (first && in.isAny({"s_or_b64", "s_or_saveexec", "s_andn2_saveexec"}))
          found.push_back({*first, index});
        break;
      }
      if (in.branchTarget() || !in.fallsThrough())
        break;
      if (!first && followsMask(in))
        first = index;
    }
  }
  return found;
}

} // namespace samebits::inline codegen
