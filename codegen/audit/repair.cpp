#include "codegen/audit/repair.h"

#include "codegen/audit/masked_copies.h"
#include "emulator/isa/wait_states.h"

#include <algorithm>
#include <cstring>
#include <elf.h>
#include <set>

namespace samebits::inline codegen {
namespace {

using emulator::Hazard;
using emulator::Instruction;

constexpr int longestNop = 16;

/// `object` has been read already, so its headers are sound.
size_t fileOffsetOf(uint64_t address, const std::string& object) {
  Elf64_Ehdr header;
  std::memcpy(&header, object.data(), sizeof header);
  for (int i = 0; i < header.e_phnum; ++i) {
    Elf64_Phdr segment;
    std::memcpy(&segment, object.data() + header.e_phoff + i * sizeof segment, sizeof segment);
    if (segment.p_type == PT_LOAD && address - segment.p_vaddr < segment.p_filesz)
      return address - segment.p_vaddr + segment.p_offset;
  }
  return std::string::npos;
}

/// The instructions that lie on every path between the pair: the start of the second's block, and the end
/// of the first's. Those nearest to the second come first, as waiting there delays the least.
std::vector<uint32_t> alwaysBetween(const Hazard& hazard, const std::vector<Instruction>& code,
                                    const std::set<uint64_t>& branchTargets) {
  std::vector<uint32_t> between;
  uint32_t index = hazard.second;
  while (index > 0 && index - 1 != hazard.first && !branchTargets.contains(code[index].address))
    between.push_back(--index);
  for (uint32_t next = hazard.first + 1;
       next < code.size() && next != index && code[next].fallsThrough() && !code[next].branchTarget(); ++next)
    between.push_back(next);
  return between;
}

bool areIndependent(const Instruction& a, const Instruction& b) {
  return !a.writes.overlaps(b.reads | b.writes) && !b.writes.overlaps(a.reads);
}

/// The same instructions, with the restore and what may compute its mask first; or none. The audit that
/// follows checks the waits.
std::vector<const Instruction*> withRestoreFirst(const MaskedCopies& copies,
                                                 const std::vector<Instruction>& code) {
  std::vector<const Instruction*> early;
  std::vector<const Instruction*> late;
  for (uint32_t index = copies.first; index <= copies.restore; ++index) {
    const Instruction& in = code[index];
    if (followsMask(in) || in.isAny({"s_waitcnt", "s_nop"})) {
      late.push_back(&in);
      continue;
    }
    const bool mayMove = in.isAny({"s_mov", "v_readlane", "v_writelane"}) ||
                         (index == copies.restore && in.isAny({"s_or_b64", "s_or_saveexec"}));
    if (!mayMove ||
        !std::ranges::all_of(late, [&](const Instruction* other) { return areIndependent(in, *other); }))
      return {};
    early.push_back(&in);
  }
  early.insert(early.end(), late.begin(), late.end());
  return early;
}

} // namespace

std::string unmaskCopies(std::string object) {
  const emulator::ObjectFile file = emulator::readObjectFile(object);
  for (const MaskedCopies& copies : findMaskedCopies(file)) {
    std::string bytes;
    for (const Instruction* in : withRestoreFirst(copies, file.code))
      bytes += object.substr(fileOffsetOf(in->address, object), in->bytes);
    object.replace(fileOffsetOf(file.code[copies.first].address, object), bytes.size(), bytes);
  }
  return object;
}

std::string addMissingWaitStates(std::string object) {
  const emulator::ObjectFile file = emulator::readObjectFile(object);
  const emulator::Chip* chip = emulator::findChip(file.target);
  if (!chip)
    return object;
  std::set<uint64_t> branchTargets;
  for (const Instruction& instruction : file.code)
    if (const auto target = instruction.branchTarget())
      branchTargets.insert(*target);

  std::map<uint32_t, int> lengths;
  // A longer nop costs next to nothing, so a taken branch is not counted on here.
  for (const Hazard& hazard : findHazards(file, *chip, 0)) {
    int missing = hazard.needed - hazard.found;
    for (const uint32_t index : alwaysBetween(hazard, file.code, branchTargets)) {
      const Instruction& nop = file.code[index];
      if (nop.mnemonic != "s_nop")
        continue;
      const int added = std::min(missing, longestNop - nop.waitStates());
      lengths[index] = std::max(lengths[index], nop.waitStates() + added);
      missing -= added;
    }
  }
  for (const auto& [index, length] : lengths)
    object.at(fileOffsetOf(file.code[index].address, object)) = static_cast<char>(length - 1);
  return object;
}

} // namespace samebits::inline codegen
