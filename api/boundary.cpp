#include "api/boundary.h"

#include "runtime/program.h"
#include "support/interrupt.h"

#include <cstdio>

namespace samebits::inline api {
namespace {

// A fixed buffer, so that reporting a lack of memory needs none.
thread_local std::array<char, 4096> lastError{};

samebits_status record(samebits_status status, const char* message) {
  std::snprintf(lastError.data(), lastError.size(), "%s", message);
  return status;
}

[[noreturn]] void rethrowNaming(const Places* places) {
  try {
    throw;
  } catch (const Error& error) {
    throw places ? Error(error.kind(), namePlaces(error.what(), *places)) : error;
  }
}

} // namespace

samebits_status statusOfException(const Places* places) noexcept {
  try {
    rethrowNaming(places);
  } catch (const Interrupted& interruption) {
    return record(SAMEBITS_INTERRUPTED, interruption.what());
  } catch (const Error& error) {
    switch (error.kind()) {
    case ErrorKind::BadInput: return record(SAMEBITS_BAD_INPUT, error.what());
    case ErrorKind::Unavailable: return record(SAMEBITS_UNAVAILABLE, error.what());
    case ErrorKind::CheckFailed: return record(SAMEBITS_CHECK_FAILED, error.what());
    default: return record(SAMEBITS_INTERNAL, error.what());
    }
  } catch (const std::bad_alloc&) {
    return record(SAMEBITS_UNAVAILABLE, "out of memory");
  } catch (const std::exception& error) {
    return record(SAMEBITS_INTERNAL, error.what());
  } catch (...) {
    return record(SAMEBITS_INTERNAL, "an unknown exception");
  }
}

} // namespace samebits::inline api

const char* samebits_last_error() {
  return samebits::lastError.data();
}

const char* samebits_version() {
  return SAMEBITS_VERSION;
}

int samebits_api_version() {
  return SAMEBITS_API_VERSION;
}

int samebits_numerics_version() {
  return samebits::numericsVersion;
}
