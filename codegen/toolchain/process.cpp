#include "codegen/toolchain/process.h"

#include "codegen/toolchain/channel.h"
#include "support/error.h"

#include <algorithm>
#include <array>
#include <csignal>
#include <cstring>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <system_error>
#include <unistd.h>

namespace samebits {
namespace {

constexpr timeval patience{.tv_sec = 600};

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

[[noreturn]] void failToStart(const std::string& program, int code) {
  fail(ErrorKind::Unavailable, "cannot start {}: {}", program, std::generic_category().message(code));
}

} // namespace

Process::Descriptor::~Descriptor() {
  if (number >= 0)
    close(number);
}

Process::Process(const std::vector<std::string>& arguments, const std::vector<std::string>& environment) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    failToStart(arguments[0], errno);
  channel.number = ends[0];
  const Descriptor childEnd{ends[1]};
  setsockopt(channel.number, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
  errors.number = memfd_create("samebits-stderr", MFD_CLOEXEC);
  if (errors.number < 0)
    failToStart(arguments[0], errno);

  const std::vector<std::string> variables = environmentWith(environment);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, childEnd.number, STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, childEnd.number, STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, errors.number, STDERR_FILENO);
  const int code = posix_spawn(&id, arguments[0].c_str(), &actions, nullptr, pointersTo(arguments).data(),
                               pointersTo(variables).data());
  posix_spawn_file_actions_destroy(&actions);
  if (code != 0)
    failToStart(arguments[0], code);
}

Process::~Process() {
  if (id > 0) {
    kill(id, SIGKILL);
    reap();
  }
}

int Process::reap() {
  int status = 0;
  while (waitpid(id, &status, 0) < 0 && errno == EINTR) {
  }
  id = 0;
  return status;
}

std::string Process::communicate(const std::string& input) const {
  sendBytes(socket(), input.data(), input.size());
  shutdown(socket(), SHUT_WR);
  std::string output;
  std::array<char, 1 << 16> chunk{};
  for (size_t count = chunk.size(); count == chunk.size();) {
    count = receiveBytes(socket(), chunk.data(), chunk.size());
    output.append(chunk.data(), count);
  }
  return output;
}

std::string Process::finish() {
  char next = 0;
  const bool hung = recv(socket(), &next, 1, MSG_DONTWAIT) < 0 && errno == EAGAIN;
  if (hung)
    kill(id, SIGKILL);
  const int status = reap();
  if (status == 0)
    return "";
  std::string text(4000, '\0');
  text.resize(std::max<ssize_t>(pread(errors.number, text.data(), text.size(), 0), 0));
  text.erase(text.find_last_not_of('\n') + 1);
  const std::string ending = hung ? "it did not answer"
                             : WIFSIGNALED(status)
                                 ? fmt::format("it crashed ({})", strsignal(WTERMSIG(status)))
                                 : fmt::format("it exited with status {}", WEXITSTATUS(status));
  return text.empty() ? ending : ending + ": " + text;
}

} // namespace samebits
