// A hiprtc that refuses the options that skip its header, and crashes, exits or hangs when told to.
// Its "code object" is a version mark followed by the options that it was given.

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <string>
#include <unistd.h>

namespace {
std::string source;
std::string code;
} // namespace

#pragma GCC visibility push(default)
extern "C" {

int hiprtcCreateProgram(void**, const char* text, const char*, int, const char**, const char**) {
  source = text;
  return 0;
}

int hiprtcCompileProgram(void*, int count, const char** options) {
  std::puts("noise on stdout");
  std::fflush(stdout);
  if (source == "crash")
    std::raise(SIGSEGV);
  if (source == "exit")
    std::exit(7);
  // Like a real one, it has a temporary file and a child by then. The file names both processes.
  if (source == "hang") {
    const std::string folder = std::getenv("TMPDIR");
    if (const pid_t child = fork(); child > 0) {
      std::ofstream(folder + "/draft") << getpid() << ' ' << child;
      std::rename((folder + "/draft").c_str(), (folder + "/hung").c_str());
    }
    for (;;)
      pause();
  }
  code = "samebits_version_23_0_1";
  for (int i = 0; i < count; ++i)
    code += std::string(" ") + options[i];
  return code.find("--hiprtc-no-builtin-header") != std::string::npos;
}

int hiprtcGetProgramLogSize(void*, size_t* size) {
  *size = 0;
  return 0;
}

int hiprtcGetProgramLog(void*, char*) {
  return 0;
}

int hiprtcGetCodeSize(void*, size_t* size) {
  *size = code.size();
  return 0;
}

int hiprtcGetCode(void*, char* bytes) {
  code.copy(bytes, code.size());
  return 0;
}

int hiprtcDestroyProgram(void**) {
  return 0;
}
}
#pragma GCC visibility pop
