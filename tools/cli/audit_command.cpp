#include "codegen/audit/audit.h"
#include "runtime/launch/bundle.h"
#include "support/files.h"
#include "tools/cli/report.h"

namespace samebits::cli {
namespace {

namespace fs = std::filesystem;

/// A folder stands for the code objects of its bundle.
std::vector<fs::path> objectFiles(const std::vector<std::string>& arguments) {
  std::vector<fs::path> files;
  std::error_code ignored;
  for (const fs::path path : arguments) {
    if (!fs::is_directory(path, ignored)) {
      files.push_back(path);
      continue;
    }
    const Bundle bundle = readBundle(path);
    for (size_t module = 0; module < bundle.compiled->objects.size(); ++module)
      files.push_back(path / objectFileName(*bundle.compiled, module));
  }
  return files;
}

std::vector<Finding> auditFile(const fs::path& path) {
  const std::string bytes = readFile(path, int64_t{2} << 30);
  try {
    return auditCodeObject(bytes);
  } catch (const Error& error) {
    fail(error.kind(), "{}: {}", path.string(), error.what());
  }
}

} // namespace

int auditCommand(const Options& options) {
  Report report(options);
  std::vector<Json> all;
  for (const fs::path& path : objectFiles(options.files)) {
    const std::vector<Finding> findings = auditFile(path);
    for (const Finding& finding : findings) {
      report.line("{}", describe(finding));
      all.push_back(Json::object({{"file", path.string()},
                                  {"kind", nameOf(finding.kind)},
                                  {"kernel", finding.kernel},
                                  {"address", finding.address},
                                  {"instruction", finding.instruction},
                                  {"reason", finding.reason},
                                  {"source", finding.source}}));
    }
    if (findings.empty())
      report.line("{}: nothing found that can make results vary", path.string());
    else
      report.line("{}: {} finding{}", path.string(), findings.size(), findings.size() == 1 ? "" : "s");
  }
  report.set("findings", all);
  return report.finish(all.empty());
}

} // namespace samebits::cli
