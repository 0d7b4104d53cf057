#pragma once

#include "support/error.h"

#include <gtest/gtest.h>

namespace samebits {

/// Whether `action` throws an Error of this kind whose message holds `text`.
template <typename Action>
testing::AssertionResult failsWith(ErrorKind kind, std::string_view text, Action action) {
  try {
    action();
  } catch (const Error& error) {
    if (error.kind() == kind && std::string_view(error.what()).find(text) != std::string_view::npos)
      return testing::AssertionSuccess();
    return testing::AssertionFailure()
           << "got kind " << static_cast<int>(error.kind()) << ": " << error.what();
  }
  return testing::AssertionFailure() << "nothing was thrown";
}

} // namespace samebits
