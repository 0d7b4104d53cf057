// What every function of the C API does at the boundary.
#pragma once

#include "api/places.h"
#include "samebits/samebits.h"
#include "support/classic_locale.h"
#include "support/error.h"

#include <algorithm>
#include <cstring>
#include <memory>

namespace samebits::inline api {

/// Call it in a catch block: records the exception for samebits_last_error.
samebits_status statusOfException(const Places* places) noexcept;

template <typename Body> samebits_status guarded(const Body& body, const Places* places = nullptr) noexcept {
  const ClassicLocale locale;
  try {
    body();
    return SAMEBITS_OK;
  } catch (...) {
    return statusOfException(places);
  }
}

template <typename Value> Value* notNull(Value* pointer, const char* name) {
  if (!pointer)
    fail(ErrorKind::BadInput, "the argument '{}' is null", name);
  return pointer;
}

/// Sets `*result` to what `make` gives, or to null.
template <typename Handle, typename Make>
samebits_status create(Handle** result, const Make& make, const Places* places = nullptr) noexcept {
  return guarded(
      [&] {
        *notNull(result, "result") = nullptr;
        *result = std::make_unique<Handle>(make()).release();
      },
      places);
}

/// Of a graph or a program, which may be null.
template <typename Handle> const Places* placesOf(const Handle* handle) {
  return handle ? &handle->places : nullptr;
}

/// Reads a structure that starts with `struct_size`. Fields that the caller's header lacked are zero.
template <typename Struct> Struct readVersioned(const Struct& given, const char* initialiser) {
  if (given.struct_size < sizeof given.struct_size)
    fail(ErrorKind::BadInput, "struct_size is not set; start from {}", initialiser);
  const auto* bytes = reinterpret_cast<const char*>(&given);
  if (given.struct_size > sizeof(Struct) &&
      std::any_of(bytes + sizeof(Struct), bytes + given.struct_size, [](char byte) { return byte != 0; }))
    fail(ErrorKind::Unavailable, "a field is set that needs a newer samebits");
  Struct known{};
  std::memcpy(&known, bytes, std::min(given.struct_size, sizeof known));
  return known;
}

inline std::string orEmpty(const char* text) {
  return text ? text : "";
}

} // namespace samebits::inline api
