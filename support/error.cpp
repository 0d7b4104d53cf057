#include "support/error.h"

namespace samebits {

static std::string locate(const SourceLocation& where, const std::string& message) {
  if (where.line > 0)
    return fmt::format("{}:{}:{}: {}", where.file, where.line, where.column, message);
  return where.file.empty() ? message : fmt::format("{}: {}", where.file, message);
}

Error::Error(ErrorKind kind, const SourceLocation& where, const std::string& message)
    : Error(kind, locate(where, message)) {}

} // namespace samebits
