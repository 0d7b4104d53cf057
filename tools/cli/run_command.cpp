#include "runtime/safetensors.h"
#include "support/checksum.h"
#include "support/stopwatch.h"
#include "tools/cli/job.h"

#include <unistd.h>

namespace samebits::cli {
namespace {

namespace fs = std::filesystem;

/// A long run must not end in a failure that could have been foreseen.
void requireUsableOutput(const Options& options) {
  std::error_code ignored;
  if (fs::is_other(options.out, ignored))
    return;
  for (const std::string& input : {options.graph, options.inputs})
    if (fs::equivalent(options.out, input, ignored))
      fail(ErrorKind::BadInput, "--out would overwrite the input {}", input);
  if (fs::is_directory(options.out, ignored))
    fail(ErrorKind::BadInput, "{}: cannot write: it is a folder", options.out);
  const fs::path folder = fs::absolute(options.out, ignored).parent_path();
  if (access(folder.c_str(), W_OK) != 0)
    fail(ErrorKind::BadInput, "{}: cannot write: {}", options.out, std::generic_category().message(errno));
}

} // namespace

int runCommand(const Options& options) {
  if (!options.out.empty())
    requireUsableOutput(options);
  Report report(options);
  const Job job = prepareJob(options, {.withoutGpu = Backend::Eager}, report);
  const Stopwatch stopwatch;
  const TensorMap results = job.engine->run(job.graph(), job.inputs, options.grad);
  report.set("run_seconds", stopwatch.seconds());
  if (!options.out.empty())
    writeSafetensors(options.out, results);

  std::error_code ignored;
  const bool stdoutIsTaken =
      options.out == "/dev/stdout" || fs::equivalent(options.out, "/dev/stdout", ignored);
  Json::Members summaries;
  for (const auto& [name, tensor] : results) {
    const std::string checksum =
        checksumOf({reinterpret_cast<const char*>(tensor.data()), static_cast<size_t>(tensor.byteCount())});
    if (!stdoutIsTaken)
      report.line("{}: {} {}, checksum {}", name, nameOf(tensor.dtype()), describeShape(tensor.shape()),
                  checksum);
    summaries.emplace_back(
        name,
        Json::object({{"dtype", nameOf(tensor.dtype())}, {"shape", tensor.shape()}, {"checksum", checksum}}));
  }
  report.set("results", Json::object(summaries));
  return report.finish();
}

} // namespace samebits::cli
