#include "emulator/emulator.h"
#include "emulator/execute/program.h"
#include "support/error.h"

#include <algorithm>

namespace samebits::emulator {

CodeObject CodeObject::load(std::string_view bytes) {
  CodeObject code;
  code.shared = std::make_shared<const Contents>(readObjectFile(bytes));
  return code;
}

size_t CodeObject::imageSize(const void* image) {
  return elfImageSize(image);
}

const std::string& CodeObject::target() const {
  return shared->object.target;
}

const std::vector<KernelInfo>& CodeObject::kernels() const {
  return shared->object.kernels;
}

const KernelInfo& CodeObject::kernel(std::string_view name) const {
  const auto found = std::ranges::find(kernels(), name, &KernelInfo::name);
  if (found != kernels().end())
    return *found;
  std::string known;
  for (const KernelInfo& kernel : kernels())
    known += (known.empty() ? "" : ", ") + kernel.name;
  fail(ErrorKind::BadInput, "the code object has no kernel '{}'; it has {}", name, known);
}

std::string CodeObject::disassemble() const {
  const ObjectFile& object = shared->object;
  std::string text;
  std::string padding; // The no-ops after a kernel's end, which are left out unless more of it follows.
  bool ended = false;
  for (const Instruction& in : object.code) {
    if (const auto function = object.functions.find(in.address); function != object.functions.end()) {
      text += fmt::format("{}{}:\n", text.empty() ? "" : "\n", function->second);
      padding.clear();
      ended = false;
    }
    const auto target = in.branchTarget();
    padding += fmt::format("  {:6x}:  {}{}\n", in.address, in.text,
                           target ? fmt::format("  ; to {:x}", *target) : "");
    if (ended && in.is("s_nop"))
      continue;
    text += padding;
    padding.clear();
    ended = !in.fallsThrough();
  }
  return text;
}

uint32_t computeUnitsOf(std::string_view target) {
  return chipOf(target).computeUnits;
}

} // namespace samebits::emulator
