#include "codegen/toolchain/process.h"

#include "codegen/toolchain/supervisor.h"
#include "support/error.h"
#include "support/interrupt.h"
#include "support/stopwatch.h"
#include "support/system.h"

#include <algorithm>
#include <array>
#include <csignal>
#include <cstring>
#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <system_error>

namespace samebits::inline codegen {
namespace {

constexpr double patienceSeconds = 600;

std::vector<char*> pointersTo(const std::vector<std::string>& strings) {
  std::vector<char*> pointers(strings.size() + 1);
  std::ranges::transform(strings, pointers.begin(),
                         [](const std::string& text) { return const_cast<char*>(text.c_str()); });
  return pointers;
}

std::vector<std::string> environmentWith(const std::vector<std::string>& changes) {
  std::vector<std::string> variables;
  for (char** variable = environ; *variable; ++variable)
    variables.emplace_back(*variable);
  for (const std::string& change : changes) {
    const std::string name = change.substr(0, change.find('=') + 1);
    std::erase_if(variables, [&](const std::string& variable) { return variable.starts_with(name); });
    if (change != name)
      variables.push_back(change);
  }
  return variables;
}

[[noreturn]] void failToStart(int code) {
  fail(ErrorKind::Unavailable, "cannot start a process: {}", std::generic_category().message(code));
}

/// Moves a new descriptor above those that the child is given, which a daemon may have left free.
Descriptor movedUp(const Descriptor& low) {
  Descriptor high(low ? fcntl(low.number(), F_DUPFD_CLOEXEC, controlDescriptor + 1) : -1);
  if (!high)
    failToStart(errno);
  return high;
}

/// Returns the child's end.
Descriptor connect(Descriptor& ours) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    failToStart(errno);
  const std::array pair{Descriptor(ends[0]), Descriptor(ends[1])};
  ours = movedUp(pair[0]);
  return movedUp(pair[1]);
}

/// The child's descriptor N is `descriptors[N]`. It takes none of the host's settings of signals, and has a
/// process group of its own, so that Ctrl-C in a terminal does not look like a toolchain's crash.
pid_t spawn(const std::vector<std::string>& arguments, const std::vector<std::string>& variables,
            const std::array<int, controlDescriptor + 1>& descriptors) {
  const std::vector<char*> argumentList = pointersTo(arguments);
  const std::vector<char*> variableList = pointersTo(variables);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (int number = 0; number < std::ssize(descriptors); ++number)
    posix_spawn_file_actions_adddup2(&actions, descriptors[number], number);
  sigset_t all;
  sigfillset(&all);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigdefault(&attributes, &all);
  posix_spawnattr_setsigmask(&attributes, &all);
  posix_spawnattr_setflags(&attributes,
                           POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETPGROUP);
  pid_t id = 0;
  const int code =
      posix_spawn(&id, argumentList[0], &actions, &attributes, argumentList.data(), variableList.data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (code != 0)
    fail(ErrorKind::Unavailable, "cannot start {}: {}", arguments[0], std::generic_category().message(code));
  return id;
}

/// What the program said, without LLVM's request for a bug report and its stack.
std::string lastWordsIn(const Descriptor& errors) {
  std::string text(4000, '\0');
  text.resize(std::max<ssize_t>(pread(errors.number(), text.data(), text.size(), 0), 0));
  text.resize(std::min({text.size(), text.find("PLEASE submit"), text.find("Stack dump")}));
  return text.erase(text.find_last_not_of('\n') + 1);
}

} // namespace

std::filesystem::path workerProgram() {
  std::error_code ignored;
  for (const char* folder : {".", "../bin"})
    if (const auto path = ownFolder() / folder / "samebits-worker"; exists(path, ignored))
      return path.lexically_normal();
  fail(ErrorKind::Unavailable, "samebits-worker is neither in {} nor in ../bin from there",
       ownFolder().string());
}

Process::Process(const std::vector<std::string>& arguments, std::vector<std::string> environment)
    : errors(movedUp(Descriptor(memfd_create("samebits-stderr", MFD_CLOEXEC)))) {
  const Descriptor childChannel = connect(channel);
  const Descriptor childControl = connect(control);
  std::vector<std::string> command{workerProgram(), "supervise", std::to_string(getpid()), folder.path()};
  command.insert(command.end(), arguments.begin(), arguments.end());
  environment.insert(environment.end(), {"LC_ALL=C", "TMPDIR=" + folder.path().string()});
  supervisor = spawn(command, environmentWith(environment),
                     {childChannel.number(), childChannel.number(), errors.number(), childControl.number()});
}

// The supervisor is never signalled: if the host has reaped it, its number may be another's.
Process::~Process() {
  shutdown(control.number(), SHUT_WR);
  while (supervisor != 0 && waitpid(supervisor, nullptr, 0) < 0 && errno == EINTR) {
  }
}

bool Process::supervisorIsAlive() {
  if (supervisor != 0 && waitpid(supervisor, nullptr, WNOHANG) != 0)
    supervisor = 0;
  return supervisor != 0;
}

bool Process::waitUntilReady(const Descriptor& socket, short event) {
  const Stopwatch silence;
  // A supervisor that was killed ends no stream that a fork of the host has a copy of.
  for (bool alive = true; !hung; alive = supervisorIsAlive()) {
    checkInterrupt();
    pollfd wanted{socket.number(), event, 0};
    if (poll(&wanted, 1, alive ? 50 : 0) > 0)
      return true;
    if (!alive)
      break;
    hung = silence.seconds() > patienceSeconds;
  }
  return false;
}

void Process::send(std::string_view bytes) {
  while (!bytes.empty() && waitUntilReady(channel, POLLOUT)) {
    // SIGPIPE would end the host.
    const ssize_t count = ::send(channel.number(), bytes.data(), bytes.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
    if (count < 0 && errno != EAGAIN && errno != EINTR)
      return;
    bytes.remove_prefix(std::max<ssize_t>(count, 0));
  }
}

size_t Process::receive(void* data, size_t bytes) {
  size_t done = 0;
  while (done < bytes && waitUntilReady(channel, POLLIN)) {
    const ssize_t count = recv(channel.number(), static_cast<char*>(data) + done, bytes - done, MSG_DONTWAIT);
    if (count == 0 || (count < 0 && errno != EAGAIN && errno != EINTR))
      break;
    done += std::max<ssize_t>(count, 0);
  }
  return done;
}

std::string Process::communicate(std::string_view input) {
  send(input);
  shutdown(channel.number(), SHUT_WR);
  std::string output;
  std::array<char, 1 << 16> chunk{};
  for (size_t count = chunk.size(); count == chunk.size();) {
    count = receive(chunk.data(), chunk.size());
    output.append(chunk.data(), count);
  }
  return output;
}

std::string Process::finish() {
  int status = 0;
  if (!waitUntilReady(control, POLLIN) ||
      recv(control.number(), &status, sizeof status, MSG_DONTWAIT) != sizeof status)
    status = SIGKILL;
  if (status == 0)
    return "";
  const std::string ending =
      hung                ? "it did not answer"
      : WIFEXITED(status) ? fmt::format("it exited with status {}", WEXITSTATUS(status))
      : status == SIGKILL ? "it was killed, perhaps for want of memory"
                          : fmt::format("it crashed ({})", strsignal(WTERMSIG(status)));
  const std::string words = lastWordsIn(errors);
  return words.empty() ? ending : ending + ": " + words;
}

} // namespace samebits::inline codegen
