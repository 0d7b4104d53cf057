#include "codegen/toolchain/supervisor.h"

#include "codegen/toolchain/channel.h"

#include <array>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <ftw.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

namespace samebits::inline codegen {
namespace {

[[noreturn]] void becomeProgram(char** arguments, pid_t supervisor) {
  setpgid(0, 0);
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != supervisor)
    _exit(1);
  close(controlDescriptor);
  const rlimit noCore{};
  setrlimit(RLIMIT_CORE, &noCore);
  // A write past the file size limit then fails, where LLVM would catch the signal and dump its stack.
  sigset_t blocked;
  sigemptyset(&blocked);
  sigaddset(&blocked, SIGXFSZ);
  sigprocmask(SIG_SETMASK, &blocked, nullptr);
  execv(arguments[0], arguments);
  std::fprintf(stderr, "cannot start %s: %s\n", arguments[0], std::strerror(errno));
  _exit(127);
}

/// The parent's forks may keep its end of the socket open, so its death is looked for too.
void waitForAnEnd(pid_t parent, pid_t child, int signals) {
  std::array<pollfd, 2> events{{{controlDescriptor, POLLIN, 0}, {signals, POLLIN, 0}}};
  while (getppid() == parent) {
    if (poll(events.data(), events.size(), 100) <= 0)
      continue;
    signalfd_siginfo signal{};
    if (events[0].revents || read(signals, &signal, sizeof signal) < 0 || signal.ssi_signo != SIGCHLD)
      return;
    // It is left unreaped, so that its group's number stays ours.
    siginfo_t ended{};
    if (waitid(P_PID, child, &ended, WEXITED | WNOHANG | WNOWAIT) != 0 || ended.si_pid == child)
      return;
  }
}

int removeEntry(const char* path, const struct stat*, int, FTW*) {
  std::remove(path);
  return 0;
}

} // namespace

int supervise(char** arguments) {
  const auto parent = static_cast<pid_t>(std::strtol(arguments[0], nullptr, 10));
  const char* folder = arguments[1];
  sigset_t handled;
  sigemptyset(&handled);
  for (const int signal : {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM})
    sigaddset(&handled, signal);
  sigprocmask(SIG_BLOCK, &handled, nullptr);
  // The linker that a compiler starts becomes ours, to wait for.
  prctl(PR_SET_CHILD_SUBREAPER, 1);

  const pid_t self = getpid();
  const int signals = signalfd(-1, &handled, SFD_CLOEXEC);
  const pid_t child = signals < 0 ? -1 : fork();
  if (child == 0)
    becomeProgram(arguments + 2, self);
  int status = W_EXITCODE(127, 0);
  if (child < 0) {
    std::fprintf(stderr, "cannot start %s: %s\n", arguments[2], std::strerror(errno));
  } else {
    setpgid(child, child);
    waitForAnEnd(parent, child, signals);
    kill(-child, SIGKILL);
    waitpid(child, &status, 0);
    while (waitpid(-child, nullptr, 0) > 0) {
    }
  }
  if (*folder)
    nftw(folder, removeEntry, 16, FTW_DEPTH | FTW_PHYS);
  sendBytes(controlDescriptor, &status, sizeof status);
  // Unlike closing, this reaches the parent even if its forks have copies of our ends.
  shutdown(STDIN_FILENO, SHUT_RDWR);
  shutdown(controlDescriptor, SHUT_RDWR);
  return 0;
}

} // namespace samebits::inline codegen
