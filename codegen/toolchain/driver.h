#pragma once

#include "codegen/toolchain/toolchain.h"

#include <memory>

namespace samebits::inline codegen {

class Process;

/// Runs one toolchain, a compile at a time. A worker process is kept between compiles.
class ToolchainDriver {
public:
  explicit ToolchainDriver(Toolchain toolchain);
  ~ToolchainDriver();

  /// The code object. A rejected source, a crash and an exit are each Error(Unavailable).
  std::string compile(const std::string& source, const std::vector<std::string>& options);

private:
  std::string compileInWorker(const std::string& source, const std::vector<std::string>& options);
  std::string compileWithClang(const std::string& source, const std::vector<std::string>& options) const;

  Toolchain toolchain;
  std::unique_ptr<Process> worker;
};

} // namespace samebits::inline codegen
