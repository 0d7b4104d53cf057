#include "emulator/isa/wait_states.h"

#include <fmt/core.h>

#include <algorithm>

namespace samebits::emulator {
namespace {

constexpr std::string_view llvmRules = "the rules of LLVM's GCNHazardRecognizer";
constexpr std::string_view mixedOpcodesReport = "https://github.com/llvm/llvm-project/pull/218363";
constexpr std::string_view storeDataReport = "https://github.com/llvm/llvm-project/issues/197267";

/// Collects the strictest rule that applies to one pair of instructions.
class Pair {
public:
  Pair(const Instruction& first, const Instruction& second, const Chip& chip)
      : first(first), second(second), chip(chip) {
    if (first.unit == Unit::Matrix)
      afterMatrix();
    else if (first.isVectorArithmetic())
      afterVectorAlu();
    else if (first.unit == Unit::VectorMemory)
      afterStore();
    else if (first.writes.overlaps(m0Register) && (second.loadsToLds() || second.is("s_movrel")))
      need(1, "an instruction takes its address from a new m0");
  }

  Hazard strictest;

private:
  void need(int waitStates, std::string_view rule, std::string_view source = llvmRules) {
    if (waitStates > strictest.needed)
      strictest = {.needed = waitStates, .rule = rule, .source = source};
  }

  /// f32 MFMA runs on the vector ALU's multipliers, and the other types on the matrix core proper.
  static bool usesMatrixCore(const Instruction& mfma) { return mfma.matrix.input != "f32"; }

  void afterMatrix() {
    const int passes = matrixPasses(first);
    if (passes == 0)
      return;
    const int resultReady = usesMatrixCore(first) ? passes + 3 + (chip.cdna4 && passes > 2) : passes + 2;
    if (second.unit == Unit::Matrix) {
      if (second.sources() < 3)
        return;
      if (first.writes.overlaps(second.source(0).registers() | second.source(1).registers()))
        need(resultReady, "an MFMA multiplies the result of an MFMA");
      chainAccumulators(passes);
      return;
    }
    if (first.writes.overlaps(second.reads))
      need(resultReady, "an instruction reads the result of an MFMA");
    if (first.writes.overlaps(second.writes))
      need(resultReady, "an instruction overwrites the result of an MFMA");
    if (usesMatrixCore(first) && second.writes.overlaps(first.source(2).registers() & vectorRegisters))
      need(passes - 1, "an instruction overwrites an accumulator that an MFMA is reading");
  }

  void chainAccumulators(int passes) {
    const RegisterSet accumulator = second.source(2).registers();
    if (!first.writes.overlaps(accumulator) || (usesMatrixCore(second) && !usesMatrixCore(first)))
      return;
    if (first.writes != accumulator)
      need(usesMatrixCore(first) ? passes + 1 + (chip.cdna4 && passes > 2) : passes,
           "an MFMA accumulates onto part of the result of an MFMA");
    else if (first.mnemonic != second.mnemonic)
      need(passes + usesMatrixCore(first), "MFMAs of different opcodes share an accumulator",
           mixedOpcodesReport);
    else if (passes == 2)
      need(2, "a two-pass MFMA feeds the accumulator of an MFMA");
  }

  void afterVectorAlu() {
    const RegisterSet passed = first.writes & second.reads;
    if (passed.overlaps(vectorRegisters))
      passVector();
    if (passed.overlaps(scalarRegisters))
      passScalar();
    if (!first.writes.overlaps(execRegisters))
      return;
    if (second.dpp)
      need(5, "DPP follows a vector write of exec");
    if (second.unit == Unit::Matrix ||
        second.isAny({"v_readlane", "v_readfirstlane", "v_writelane", "v_permlane"}))
      need(4, "an MFMA or a lane move follows a vector write of exec");
  }

  void passVector() {
    if (first.is("v_dot") && first.mnemonic != second.mnemonic)
      need(3, "an instruction reads the result of a dot product");
    if (second.unit == Unit::Matrix)
      need(2, "an MFMA reads a vector result");
    if (second.dpp || second.is("v_permlane"))
      need(2, "a lane exchange reads a vector result");
    if (second.isAny({"v_readlane", "v_readfirstlane"}))
      need(1, "a lane read takes a vector result");
    if (first.unit == Unit::Transcendental && second.unit == Unit::VectorAlu)
      need(1, "vector arithmetic reads a transcendental result");
    const bool writesPart = first.word("dst_sel").value_or("DWORD") != "DWORD" || first.is("v_fma_mixhi");
    if (writesPart && second.isVectorArithmetic())
      need(1, "vector arithmetic reads a register of which a part was just written");
  }

  void passScalar() {
    if (second.unit == Unit::VectorMemory)
      need(5, "a memory instruction reads a scalar that the vector ALU wrote");
    if (!second.isVectorArithmetic())
      return;
    need(2, "vector arithmetic reads a scalar that the vector ALU wrote");
    if (second.is("v_div_fmas") && first.writes.overlaps(vccRegisters))
      need(4, "v_div_fmas reads a vcc that the vector ALU wrote");
    if (second.isAny({"v_readlane", "v_writelane"}) &&
        first.writes.overlaps(second.operands.back().registers()))
      need(4, "a lane is selected by a scalar that the vector ALU wrote");
  }

  void afterStore() {
    if (!second.isVectorArithmetic() || !first.mentions("_store_") || first.operands.size() < 2)
      return;
    const bool isBuffer = first.is("buffer_");
    const Operand& data = first.operands[isBuffer ? 0 : 1];
    if (data.count <= 2 || !second.writes.overlaps(data.registers()))
      return;
    constexpr std::string_view rule = "vector arithmetic overwrites the data of a wide store";
    if (isBuffer && first.operands.back().isRegister())
      need(1, rule, storeDataReport);
    else
      need(2, rule);
  }

  const Instruction& first;
  const Instruction& second;
  const Chip& chip;
};

/// No rule that starts at this instruction needs more wait states.
int reachOf(const Instruction& in) {
  if (in.unit == Unit::Matrix)
    return matrixPasses(in) + 4;
  if (in.isVectorArithmetic())
    return in.writes.overlaps(scalarRegisters) ? 5 : 3;
  return in.unit == Unit::VectorMemory ? 2 : in.writes.overlaps(m0Register);
}

void findHazardsAfter(const ObjectFile& object, const Chip& chip, int statesPerJump, uint32_t start,
                      std::vector<Hazard>& hazards) {
  const Instruction& first = object.code[start];
  const int reach = reachOf(first);
  const RegisterSet touched = first.reads | first.writes;
  const bool writesExec = first.writes.overlaps(execRegisters);
  // Instructions are visited by rising distance, so each is judged on its shortest path.
  std::vector<std::pair<int, uint32_t>> frontier;
  std::vector<uint32_t> seen;
  for (const uint32_t next : object.successors(start))
    frontier.emplace_back(0, next);
  while (!frontier.empty()) {
    const auto nearest = std::ranges::min_element(frontier);
    const auto [distance, index] = *nearest;
    frontier.erase(nearest);
    if (distance >= reach || std::ranges::find(seen, index) != seen.end())
      continue;
    seen.push_back(index);
    const Instruction& second = object.code[index];
    if (writesExec || first.writes.overlaps(second.reads) || touched.overlaps(second.writes)) {
      Hazard hazard = Pair(first, second, chip).strictest;
      if (distance < hazard.needed)
        hazards.push_back({start, index, hazard.needed, distance, hazard.rule, hazard.source});
    }
    // MFMAs end in order, so from here on it is the later one that counts.
    if (first.unit == Unit::Matrix && second.unit == Unit::Matrix && first.writes.overlaps(second.writes))
      continue;
    for (const uint32_t next : object.successors(index))
      frontier.emplace_back(distance + second.waitStates() + (next != index + 1 ? statesPerJump : 0), next);
  }
}

} // namespace

int matrixPasses(const Instruction& mfma) {
  const MatrixShape& shape = mfma.matrix;
  if (!mfma.is("v_mfma") || mfma.sources() < 3 || shape.input == "f64" || shape.input == "f8f6f4")
    return 0;
  if (shape.blocks > 1)
    return shape.size / 2;
  return shape.size / (shape.input == "f32" ? 2 : 4);
}

std::vector<Hazard> findHazards(const ObjectFile& object, const Chip& chip, int statesPerJump) {
  std::vector<Hazard> hazards;
  for (uint32_t index = 0; index < object.code.size(); ++index)
    findHazardsAfter(object, chip, statesPerJump, index, hazards);
  return hazards;
}

std::string explain(const Hazard& hazard, const ObjectFile& object) {
  const Instruction& first = object.code[hazard.first];
  return fmt::format("missing wait states: {}, which needs {} but has {} since `{}` at {:#x}", hazard.rule,
                     hazard.needed, hazard.found, first.text, first.address);
}

} // namespace samebits::emulator
