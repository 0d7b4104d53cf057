#include "codegen/toolchain/driver.h"

#include "codegen/toolchain/channel.h"
#include "codegen/toolchain/process.h"
#include "support/error.h"
#include "support/system.h"

#include <functional>

namespace samebits::inline codegen {
namespace {

/// Nothing that the cache's key leaves out may change the code, and comgr keeps no cache of its own.
std::vector<std::string> compilerEnvironment() {
  return {"AMD_COMGR_CACHE=0", "AMD_COMGR_DRIVER_OPTIONS_APPEND=", "HIPRTC_COMPILE_OPTIONS_APPEND=",
          "HIPRTC_LINK_OPTIONS_APPEND=", "CCC_OVERRIDE_OPTIONS="};
}

std::unique_ptr<Process> startWorker(const Toolchain& toolchain) {
  const std::string folder = toolchain.path.parent_path();
  std::vector<std::string> arguments{workerProgram(), toolchain.name, toolchain.path};
  std::vector<std::string> environment = compilerEnvironment();
  if (!toolchain.loader.empty()) {
    arguments.insert(arguments.begin(), {toolchain.loader, "--library-path", folder});
    environment.emplace_back("LD_PRELOAD=");
  } else {
    // Both libraries load their companions by name.
    const auto inherited = environmentValue("LD_LIBRARY_PATH");
    environment.push_back("LD_LIBRARY_PATH=" + folder + (inherited ? ":" + *inherited : ""));
  }
  return std::make_unique<Process>(arguments, environment);
}

} // namespace

ToolchainDriver::ToolchainDriver(Toolchain toolchain) : toolchain(std::move(toolchain)) {}
ToolchainDriver::~ToolchainDriver() = default;

std::string ToolchainDriver::compile(const std::string& source, const std::vector<std::string>& options) {
  return toolchain.name == "clang" ? compileWithClang(source, options) : compileInWorker(source, options);
}

std::string ToolchainDriver::compileInWorker(const std::string& source,
                                             const std::vector<std::string>& options) {
  // Whatever goes wrong, a worker that is in the middle of a request is not kept.
  std::unique_ptr<Process> busy = worker ? std::move(worker) : startWorker(toolchain);
  Message request{source};
  request.insert(request.end(), options.begin(), options.end());
  busy->send(encode(request));
  auto reply = receiveMessage(std::bind_front(&Process::receive, busy.get()));
  if (!reply) {
    const std::string ending = busy->finish();
    throw Error(ErrorKind::Unavailable, ending.empty() ? "it exited without a result" : ending);
  }
  worker = std::move(busy);
  if (reply->at(1).empty())
    fail(ErrorKind::Unavailable, "it rejected the source: {:.4000}", reply->at(0).c_str());
  return std::move(reply->at(1));
}

std::string ToolchainDriver::compileWithClang(const std::string& source,
                                              const std::vector<std::string>& options) const {
  std::vector<std::string> arguments{toolchain.path, "-x", "hip", "--offload-device-only",
                                     "--no-gpu-bundle-output"};
  arguments.insert(arguments.end(), options.begin(), options.end());
  arguments.insert(arguments.end(), {"-", "-o", "-"});
  Process clang(arguments, compilerEnvironment());
  std::string object = clang.communicate(source);
  if (const std::string ending = clang.finish(); !ending.empty() || object.empty())
    throw Error(ErrorKind::Unavailable, ending.empty() ? "it gave no code" : ending);
  return object;
}

} // namespace samebits::inline codegen
