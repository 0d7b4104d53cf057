#pragma once

#include "codegen/toolchain/scratch_folder.h"
#include "support/descriptor.h"

#include <vector>

namespace samebits::inline codegen {

/// Where samebits-worker is. Error(Unavailable) if it is not.
std::filesystem::path workerProgram();

/// A program under a supervisor, with one socket for its standard input and output and a TMPDIR of its own.
/// It ends, and its files go, with this object or with our process. Every wait can be interrupted.
class Process {
public:
  /// Starts `arguments[0]`, without a shell. Each of `environment` is `NAME=value`, or `NAME=` to unset it.
  Process(const std::vector<std::string>& arguments, std::vector<std::string> environment);
  ~Process();
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;

  /// Stops short if the program has ended, or has been silent for ten minutes, as does receive.
  void send(std::string_view bytes);
  /// Returns how many bytes came.
  size_t receive(void* data, size_t bytes);

  /// Sends all the input, and reads all the output.
  std::string communicate(std::string_view input);

  /// Waits for the end. Empty for exit status 0; otherwise how it ended, and what it wrote to stderr.
  std::string finish();

private:
  bool waitUntilReady(const Descriptor& socket, short event);
  bool supervisorIsAlive();

  ScratchFolder folder;
  Descriptor channel;
  Descriptor control;
  Descriptor errors;
  pid_t supervisor = 0; ///< 0 once it has been reaped.
  bool hung = false;
};

} // namespace samebits::inline codegen
