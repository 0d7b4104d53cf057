#include "runtime/launch/error_codes.h"

#include "support/error.h"

#include <map>
#include <mutex>

namespace samebits::inline runtime {
namespace {

struct Codes {
  std::mutex mutex;
  std::map<std::string, uint32_t> byMessage;
};

/// Never destroyed, as other threads may launch while the process ends.
Codes& codes() {
  static Codes& all = *new Codes;
  return all;
}

} // namespace

uint32_t codeOfError(const std::string& message) {
  const std::scoped_lock lock(codes().mutex);
  return codes().byMessage.try_emplace(message, codes().byMessage.size() + 1).first->second;
}

void raisePending(const ErrorWord& word) {
  const uint32_t pending = word.take();
  if (pending == 0)
    return;
  const std::scoped_lock lock(codes().mutex);
  for (const auto& [message, code] : codes().byMessage)
    if (code == pending)
      fail(ErrorKind::BadInput, "a kernel that has run reports: {}", message);
  fail(ErrorKind::Internal, "a kernel reported the unknown error {}", pending);
}

} // namespace samebits::inline runtime
