// samebits-worker hiprtc|nvrtc LIBRARY: compiles the requests on its standard input until that closes.
// It is a process of its own because hiprtc takes a global lock, brings another LLVM, and may crash or exit.

#include "codegen/toolchain/channel.h"
#include "codegen/toolchain/rtc_api.h"
#include "codegen/toolchain/supervisor.h"

#include <cstdio>
#include <dlfcn.h>
#include <malloc.h>
#include <unistd.h>

namespace samebits::inline codegen {
namespace {

[[noreturn]] void exitWithLoaderError() {
  std::fprintf(stderr, "%s\n", dlerror());
  _exit(1);
}

RtcApi loadApi(const std::string& prefix, const char* path) {
  void* library = dlopen(path, RTLD_LAZY);
  if (!library)
    exitWithLoaderError();
  const auto resolve = [&]<typename Function>(Function*& function, const std::string& name) {
    function = reinterpret_cast<Function*>(dlsym(library, (prefix + name).c_str()));
    if (!function)
      exitWithLoaderError();
  };
  const std::string getCode = prefix == "nvrtc" ? "GetCUBIN" : "GetCode";
  RtcApi api{};
  resolve(api.createProgram, "CreateProgram");
  resolve(api.compileProgram, "CompileProgram");
  resolve(api.getProgramLogSize, "GetProgramLogSize");
  resolve(api.getProgramLog, "GetProgramLog");
  resolve(api.getCodeSize, getCode + "Size");
  resolve(api.getCode, getCode);
  resolve(api.destroyProgram, "DestroyProgram");
  return api;
}

std::string fetch(RtcApi::Program program, int (*getSize)(RtcApi::Program, size_t*),
                  int (*get)(RtcApi::Program, char*)) {
  size_t size = 0;
  if (getSize(program, &size) != 0 || size == 0)
    return "";
  std::string bytes(size, '\0');
  return get(program, bytes.data()) == 0 ? bytes : "";
}

Message compile(const RtcApi& api, const Message& request) {
  RtcApi::Program program = nullptr;
  if (api.createProgram(&program, request[0].c_str(), "kernel", 0, nullptr, nullptr) != 0)
    return {"the library could not create a program", ""};
  std::vector<const char*> options;
  for (size_t i = 1; i < request.size(); ++i)
    options.push_back(request[i].c_str());
  const bool compiled = api.compileProgram(program, static_cast<int>(options.size()), options.data()) == 0;
  Message reply{fetch(program, api.getProgramLogSize, api.getProgramLog),
                compiled ? fetch(program, api.getCodeSize, api.getCode) : ""};
  api.destroyProgram(&program);
  return reply;
}

} // namespace
} // namespace samebits::inline codegen

int main(int argc, char** argv) {
  if (argc > 4 && std::string_view(argv[1]) == "supervise")
    return samebits::supervise(argv + 2);
  if (argc != 3) {
    std::fputs("samebits starts this program itself, to compile kernels\n", stderr);
    return 2;
  }
  // LLVM frees and takes back megabytes for each kernel, and would fault their pages in each time.
  mallopt(M_TRIM_THRESHOLD, 256 << 20);
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  // What the library prints must not mix with the replies.
  dup2(STDERR_FILENO, STDOUT_FILENO);
  const samebits::RtcApi api = samebits::loadApi(argv[1], argv[2]);
  for (;;) {
    const auto request = samebits::receiveMessage(
        [](void* data, size_t bytes) { return samebits::receiveBytes(STDIN_FILENO, data, bytes); });
    if (!request || request->empty())
      _exit(0);
    const std::string reply = samebits::encode(samebits::compile(api, *request));
    if (!samebits::sendBytes(STDIN_FILENO, reply.data(), reply.size()))
      _exit(0);
  }
}
