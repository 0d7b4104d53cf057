// samebits-clang OPTION... - -o -: clang and lld for AMD's GPUs alone, in one program that a wheel can hold.
// It takes clang's options, reads HIP source on its standard input, and writes the code object on its output.

#include <clang/Basic/DiagnosticOptions.h>
#include <clang/CodeGen/CodeGenAction.h>
#include <clang/Driver/CreateInvocationFromArgs.h>
#include <clang/Frontend/CompilerInstance.h>
#include <lld/Common/Driver.h>
#include <llvm/Support/CommandLine.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/Support/VirtualFileSystem.h>

#include <cstdio>
#include <sys/mman.h>
#include <unistd.h>

LLD_HAS_DRIVER(elf)

/// The build puts this in the place of each function that registers another target.
extern "C" void skipTarget() {}

namespace {

/// Applies what -mllvm gave.
bool setLlvmOptions(const std::vector<std::string>& options) {
  std::vector<const char*> words{"samebits-clang"};
  for (const std::string& option : options)
    words.push_back(option.c_str());
  return llvm::cl::ParseCommandLineOptions(static_cast<int>(words.size()), words.data(), "", &llvm::errs());
}

bool compile(llvm::ArrayRef<const char*> arguments, int objectFile) {
  std::shared_ptr<clang::CompilerInvocation> invocation = clang::createInvocation(arguments);
  if (!invocation || !setLlvmOptions(invocation->getFrontendOpts().LLVMArgs))
    return false;
  clang::CompilerInstance compiler(std::move(invocation));
  compiler.createVirtualFileSystem();
  compiler.createDiagnostics();
  compiler.setOutputStream(std::make_unique<llvm::raw_fd_ostream>(objectFile, /*shouldClose=*/false));
  clang::EmitObjAction action;
  return compiler.ExecuteAction(action);
}

bool linkObject(int objectFile) {
  const std::string path = "/proc/self/fd/" + std::to_string(objectFile);
  const std::vector<const char*> arguments{"ld.lld", "--no-undefined", "--threads=1", "-shared", "-o",
                                           "-",      path.c_str()};
  return lld::lldMain(arguments, llvm::outs(), llvm::errs(), {{lld::Gnu, &lld::elf::link}}).retCode == 0;
}

} // namespace

int main(int argc, const char** argv) {
  llvm::InitializeAllTargets();
  llvm::InitializeAllTargetMCs();
  llvm::InitializeAllAsmPrinters();
  llvm::InitializeAllAsmParsers();
  const int objectFile = memfd_create("kernel.o", 0);
  if (objectFile < 0) {
    std::perror("samebits-clang: memfd_create");
    return 1;
  }
  const bool succeeded = compile({argv, argv + argc}, objectFile) && linkObject(objectFile);
  llvm::outs().flush();
  _exit(succeeded ? 0 : 1);
}
