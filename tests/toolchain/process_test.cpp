// Toolchains in a host that is killed, interrupted, or set up oddly.

#include "codegen/toolchain/kernel_compiler.h"
#include "support/interrupt.h"
#include "support/stopwatch.h"
#include "tests/expect_error.h"

#include <csignal>
#include <fstream>
#include <sys/resource.h>
#include <sys/wait.h>
#include <thread>
#include <unistd.h>

namespace samebits {
namespace {

namespace fs = std::filesystem;

const Toolchain faulty{.name = "hiprtc", .path = FAULTY_HIPRTC};

bool eventually(const std::function<bool()>& condition) {
  for (const Stopwatch clock; !condition(); std::this_thread::sleep_for(std::chrono::milliseconds(5)))
    if (clock.seconds() > 60)
      return false;
  return true;
}

class Workers : public testing::Test {
protected:
  void SetUp() override {
    fs::create_directories(folder);
    setenv("TMPDIR", folder.c_str(), 1);
  }
  void TearDown() override {
    setenv("TMPDIR", folder.parent_path().c_str(), 1);
    fs::remove_all(folder);
  }

  bool hasHung() {
    for (const fs::path scratch : fs::directory_iterator(folder))
      if (std::ifstream(scratch / "hung") >> worker >> workersChild)
        return true;
    return false;
  }

  bool allIsGone() const {
    return fs::is_empty(folder) && kill(worker, 0) != 0 && kill(workersChild, 0) != 0;
  }

  /// Runs in a process of its own, which may change what it likes.
  static bool holdsInAChild(const std::function<bool()>& body) {
    const pid_t child = fork();
    if (child == 0)
      _exit(body() ? 0 : 1);
    int status = 0;
    return waitpid(child, &status, 0) == child && status == 0;
  }

  static void compileWith(const char* toolchain) {
    KernelCompiler("gfx942", findToolchains("gfx942", toolchain)).compile({"int x;"});
  }

  fs::path folder = fs::temp_directory_path() / fmt::format("samebits-workers-{}", getpid());
  pid_t worker = 0;
  pid_t workersChild = 0;
};

TEST_F(Workers, DieWithTheirHostAndLeaveNothing) {
  for (const int signal : {SIGTERM, SIGKILL}) {
    const pid_t host = fork();
    if (host == 0) {
      KernelCompiler compiler("gfx942", {faulty});
      // As a data loader would, this keeps the host's sockets open for a while after it has gone.
      if (fork() == 0)
        _exit(eventually([&] { return fs::is_empty(folder); }) ? 0 : 1);
      compiler.compile({"hang"});
      _exit(1);
    }
    EXPECT_TRUE(eventually([&] { return hasHung(); }));
    kill(host, signal);
    waitpid(host, nullptr, 0);
    EXPECT_TRUE(eventually([&] { return allIsGone(); })) << signal;
  }
}

TEST_F(Workers, AreStoppedByAnInterruptionAndReplaced) {
  KernelCompiler compiler("gfx942", {faulty});
  EXPECT_THROW(runInterruptibly([&] { compiler.compile({"hang"}); }, [&] { return hasHung(); }), Interrupted);
  EXPECT_TRUE(allIsGone());
  EXPECT_FALSE(compiler.compile({"fine"})[0].empty());
}

TEST_F(Workers, ADeathIsReportedThoughItsChildOrAnotherWorkerLivesOn) {
  KernelCompiler compiler("gfx942", {faulty});
  const std::jthread killer(
      [&] { EXPECT_TRUE(eventually([&] { return hasHung(); }) && kill(worker, SIGKILL) == 0); });
  EXPECT_TRUE(
      failsWith(ErrorKind::Unavailable, "it was killed", [&] { compiler.compile({"hang", "hang"}); }));
  EXPECT_TRUE(allIsGone());
}

TEST_F(Workers, NeedNoTmpdirNoSigchldAndNoStandardStreams) {
  EXPECT_TRUE(holdsInAChild([&] {
    setenv("TMPDIR", (folder / "absent").c_str(), 1);
    std::signal(SIGCHLD, SIG_IGN);
    for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO})
      close(stream);
    compileWith("hiprtc");
    compileWith("clang");
    return bool{failsWith(ErrorKind::Unavailable, "exited with status 7",
                          [] { KernelCompiler("gfx942", {faulty}).compile({"exit"}); })};
  }));
}

TEST_F(Workers, NameAFileSizeLimit) {
  for (const char* toolchain : {"hiprtc", "clang"})
    EXPECT_TRUE(holdsInAChild([&] {
      const rlimit limit{1000, 1000};
      setrlimit(RLIMIT_FSIZE, &limit);
      return bool{failsWith(ErrorKind::Unavailable, "cannot compile for gfx942: the file size limit",
                            [&] { compileWith(toolchain); })};
    })) << toolchain;
  EXPECT_TRUE(fs::is_empty(folder));
}

} // namespace
} // namespace samebits
