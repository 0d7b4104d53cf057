#include "driver/audited_objects.h"

#include "codegen/audit/repair.h"
#include "support/interrupt.h"
#include "support/targets.h"

#include <algorithm>

namespace samebits::inline driver {
namespace {

/// The first LLVM that can put an s_nop before every instruction.
constexpr int firstWithPadding = 21;

bool lacksWaitStates(const std::vector<Finding>& findings) {
  return std::ranges::count(findings, FindingKind::MissingWaitStates, &Finding::kind) > 0;
}

} // namespace

std::vector<Finding> findingsIn(const std::string& object, const Program& program) {
  if (!isAmdTarget(program.target))
    return {};
  checkInterrupt();
  std::vector<Finding> findings = auditCodeObject(object);
  if (!program.deterministic)
    std::erase_if(findings, [](const Finding& finding) { return finding.kind == FindingKind::FloatAtomic; });
  return findings;
}

AuditedObjects compileAndAudit(KernelCompiler& compiler, const std::vector<std::string>& sources,
                               const Program& program) {
  AuditedObjects result{compiler.compile(sources)};
  for (size_t module = 0; module < sources.size(); ++module) {
    std::string& object = result.objects[module];
    std::vector<Finding> findings = findingsIn(object, program);
    if (std::ranges::count(findings, FindingKind::MaskedCopy, &Finding::kind) > 0) {
      object = unmaskCopies(object);
      findings = findingsIn(object, program);
    }
    if (lacksWaitStates(findings)) {
      object = addMissingWaitStates(object);
      findings = findingsIn(object, program);
    }
    if (lacksWaitStates(findings) && compiler.compilerVersion() >= firstWithPadding) {
      result.notes.push_back(
          fmt::format("{} left out wait states in {}, so it is padded with s_nop, and will be slower",
                      compiler.description(), findings.front().kernel));
      object = addMissingWaitStates(unmaskCopies(compiler.compilePadded(sources[module])));
      findings = findingsIn(object, program);
    }
    result.findings.insert(result.findings.end(), findings.begin(), findings.end());
  }
  return result;
}

} // namespace samebits::inline driver
