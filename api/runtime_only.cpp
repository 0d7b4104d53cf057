// What libsamebits_runtime has in place of LLVM.

#include "api/program.h"

namespace samebits::inline api {

std::shared_ptr<Device> openEmulator(const std::string&, const samebits_options&) {
  fail(ErrorKind::Unavailable, "libsamebits_runtime has no emulator; link libsamebits for that");
}

// A bundle was audited when it was written, and its checksums have shown that it is unchanged.
void auditBundle(const CompiledProgram&) {}

} // namespace samebits::inline api
