#pragma once

#include "codegen/toolchain/driver.h"

namespace samebits::inline codegen {

/// How many sources can be compiled at once.
size_t usableCores();

/// Turns header-free kernel source into code objects, with the first toolchain that works for the target.
class KernelCompiler {
public:
  /// Tries each candidate on a small kernel. If none works, Error(Unavailable) says why for each.
  KernelCompiler(std::string_view target, const std::vector<Toolchain>& candidates);

  /// Compiles in parallel, starting in the order given. Equal sources give equal bytes.
  std::vector<std::string> compile(const std::vector<std::string>& sources);

  /// For AMD targets: with an s_nop before every instruction, so that any wait can be lengthened afterwards.
  std::string compilePadded(const std::string& source) const;

  /// As in "hiprtc 6.4 (LLVM 21.1.8)". It ends in ", untried" if `howItWasTried` is empty.
  const std::string& description() const { return summary; }
  std::string_view howItWasTried() const { return tried; }
  /// The major version of its LLVM, or of NVRTC.
  int compilerVersion() const { return majorVersion; }
  /// Why each candidate before the chosen one was passed over.
  const std::vector<std::string>& rejections() const { return passedOver; }

private:
  void probe(const Toolchain& candidate);

  std::string target;
  Toolchain toolchain;
  std::vector<std::string> options;
  std::string summary;
  std::string_view tried;
  int majorVersion = 0;
  std::vector<std::string> passedOver;
  std::vector<std::unique_ptr<ToolchainDriver>> drivers;
};

} // namespace samebits::inline codegen
