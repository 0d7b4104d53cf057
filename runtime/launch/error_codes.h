#pragma once

#include "runtime/device/device.h"

// A kernel reports an error by writing a code to its device's error word. Codes are the process's, since the
// launch that finds one may be another program's.
namespace samebits::inline runtime {

/// Never 0, and the same for the same message.
uint32_t codeOfError(const std::string& message);

/// Clears the word. Bad input, with the message of its code, if it held one.
void raisePending(const ErrorWord& word);

} // namespace samebits::inline runtime
