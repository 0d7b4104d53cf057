#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <string>

namespace samebits {

/// A place in a user's file. Lines and columns count from 1; line 0 means the file as a whole.
struct SourceLocation {
  std::string file;
  int line = 0;
  int column = 0;
};

enum class ErrorKind {
  BadInput,    ///< The graph, a tensor, a file or an option is wrong.
  Unavailable, ///< The machine lacks something: a GPU, a toolchain, memory.
  CheckFailed, ///< The verifier, the audit or the emulator found a fault in a kernel.
  Internal,    ///< A fault of samebits itself.
};

/// The one exception of the project. The C API and the command line turn it into a value.
class Error : public std::runtime_error {
public:
  Error(ErrorKind kind, const std::string& message) : std::runtime_error(message), errorKind(kind) {}
  /// The message starts with `file:line:column: `.
  Error(ErrorKind kind, const SourceLocation& where, const std::string& message);

  ErrorKind kind() const { return errorKind; }

private:
  ErrorKind errorKind;
};

template <typename... Args>
[[noreturn]] void fail(ErrorKind kind, fmt::format_string<Args...> format, Args&&... args) {
  throw Error(kind, fmt::format(format, std::forward<Args>(args)...));
}

/// Reports bad input at a place in the user's file.
template <typename... Args>
[[noreturn]] void failAt(const SourceLocation& where, fmt::format_string<Args...> format, Args&&... args) {
  throw Error(ErrorKind::BadInput, where, fmt::format(format, std::forward<Args>(args)...));
}

} // namespace samebits
