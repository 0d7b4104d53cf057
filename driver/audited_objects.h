#pragma once

#include "codegen/audit/audit.h"
#include "codegen/toolchain/kernel_compiler.h"
#include "runtime/program.h"

namespace samebits::inline driver {

struct AuditedObjects {
  std::vector<std::string> objects;
  std::vector<Finding> findings; ///< Those that could not be repaired.
  std::vector<std::string> notes;
};

/// What forbids running one of the program's objects. Float atomics pass unless it is deterministic.
std::vector<Finding> findingsIn(const std::string& object, const Program& program);

/// Compiles and audits the program's sources, and adds the wait states that the toolchain left out.
AuditedObjects compileAndAudit(KernelCompiler& compiler, const std::vector<std::string>& sources,
                               const Program& program);

} // namespace samebits::inline driver
