#include "driver/audited_objects.h"

#include "codegen/audit/repair.h"
#include "support/interrupt.h"
#include "support/targets.h"

#include <algorithm>

namespace samebits::inline driver {
namespace {

/// The first LLVM that can put an s_nop before every instruction.
constexpr int firstWithPadding = 21;

bool has(const std::vector<Finding>& findings, FindingKind kind) {
  return std::ranges::count(findings, kind, &Finding::kind) > 0;
}

/// Returns what is still wrong with it.
std::vector<Finding> repair(std::string& object, const Program& program) {
  std::vector<Finding> findings = findingsIn(object, program);
  if (has(findings, FindingKind::MaskedCopy)) {
    object = unmaskCopies(object);
    findings = findingsIn(object, program);
  }
  if (has(findings, FindingKind::MissingWaitStates)) {
    object = addMissingWaitStates(object);
    findings = findingsIn(object, program);
  }
  return findings;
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
    std::vector<Finding> findings = repair(object, program);
    if (has(findings, FindingKind::MissingWaitStates) && compiler.compilerVersion() >= firstWithPadding) {
      result.notes.push_back(
          fmt::format("{} left out wait states in {}, so it is padded with s_nop, and will be slower",
                      compiler.description(), findings.front().kernel));
      object = compiler.compilePadded(sources[module]);
      findings = repair(object, program);
    }
    result.findings.insert(result.findings.end(), findings.begin(), findings.end());
  }
  return result;
}

} // namespace samebits::inline driver
