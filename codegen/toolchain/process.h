#pragma once

#include <string>
#include <sys/types.h>
#include <vector>

namespace samebits {

/// A child process whose standard input and output are one socket. It is killed when this object goes.
class Process {
public:
  /// Starts `arguments[0]`, without a shell. Each of `environment` is `NAME=value`, or `NAME=` to unset it.
  Process(const std::vector<std::string>& arguments, const std::vector<std::string>& environment);
  ~Process();
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;

  /// A read fails after ten minutes of silence, so that a hung child cannot hang its parent for good.
  int socket() const { return channel.number; }

  /// Sends all the input, and reads all the output.
  std::string communicate(const std::string& input) const;

  /// Waits for the end. Empty for exit status 0; otherwise how it ended, and what it wrote to stderr.
  std::string finish();

private:
  struct Descriptor {
    int number = -1;
    ~Descriptor();
  };

  int reap();

  Descriptor channel;
  Descriptor errors;
  pid_t id = 0;
};

} // namespace samebits
