#include "emulator/isa/instruction.h"
#include "support/error.h"

#include <llvm-c/Disassembler.h>
#include <llvm-c/Target.h>

#include <cstring>
#include <memory>
#include <mutex>

namespace samebits::emulator {

std::vector<Instruction> decode(const std::string& target, std::string_view code, uint64_t address) {
  static std::once_flag registered;
  std::call_once(registered, [] {
    LLVMInitializeAMDGPUTargetInfo();
    LLVMInitializeAMDGPUTargetMC();
    LLVMInitializeAMDGPUDisassembler();
  });
  const std::unique_ptr<void, decltype(&LLVMDisasmDispose)> disassembler(
      LLVMCreateDisasmCPU("amdgcn-amd-amdhsa", target.c_str(), nullptr, 0, nullptr, nullptr),
      LLVMDisasmDispose);
  if (!disassembler)
    fail(ErrorKind::Internal, "LLVM has no disassembler for {}", target);

  std::vector<uint8_t> bytes(code.begin(), code.end());
  std::vector<Instruction> instructions;
  instructions.reserve(bytes.size() / 6);
  for (size_t at = 0; at + 4 <= bytes.size(); at += instructions.back().bytes) {
    std::array<char, 512> text{};
    const size_t length = LLVMDisasmInstruction(disassembler.get(), &bytes[at], bytes.size() - at,
                                                address + at, text.data(), text.size());
    Instruction& instruction = instructions.emplace_back(parseInstruction(length ? text.data() : ""));
    instruction.hasFnuz = target == "gfx942";
    instruction.address = address + at;
    instruction.bytes = length ? length : 4;
    std::memcpy(&instruction.firstWord, &bytes[at], 4);
  }
  return instructions;
}

} // namespace samebits::emulator
