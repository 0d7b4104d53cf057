#pragma once

#include "emulator/emulator.h"
#include "emulator/isa/instruction.h"

#include <map>

namespace samebits::emulator {

/// The 64 bytes from which the hardware starts a kernel.
struct KernelDescriptor {
  uint32_t ldsBytes;
  uint32_t scratchBytes;
  uint32_t kernargBytes;
  uint32_t reserved0;
  int64_t entryOffset; ///< From the descriptor's own address.
  std::array<uint32_t, 5> reserved1;
  uint32_t resources3;
  uint32_t resources1;
  uint32_t resources2;
  uint16_t properties;
  uint16_t kernargPreload;
  uint32_t reserved2;
};
static_assert(sizeof(KernelDescriptor) == 64);

struct KernelEntry {
  uint64_t address = 0;
  KernelDescriptor descriptor{};
};

/// A parsed and decoded code object of any AMD target.
struct ObjectFile {
  std::string target;
  std::vector<KernelInfo> kernels;
  std::vector<KernelEntry> entries; ///< One for each kernel.
  std::map<uint64_t, std::string> functions;
  std::vector<Instruction> code; ///< By address.
  std::string image;             ///< The segments as loaded at address 0, with the code's constant data.

  /// The index in `code` of the instruction that starts at `address`.
  std::optional<uint32_t> indexAt(uint64_t address) const;
  std::string_view functionAt(uint64_t address) const;
  /// Where control can go after an instruction, as far as the code alone shows.
  std::vector<uint32_t> successors(uint32_t index) const;
};

/// Anything but an intact, linked AMD code object is Error(BadInput).
ObjectFile readObjectFile(std::string_view bytes);

/// The length of an ELF image in memory, from its own headers.
size_t elfImageSize(const void* image);

} // namespace samebits::emulator
