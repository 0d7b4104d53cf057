#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

namespace samebits::emulator {

/// Zeroed address space whose pages take memory only once they are written.
class Pages {
public:
  Pages() = default;
  /// Throws Error(Unavailable) if the host has no such room.
  explicit Pages(size_t bytes);
  ~Pages();
  Pages(Pages&& other) noexcept { *this = std::move(other); }
  Pages& operator=(Pages&& other) noexcept {
    std::swap(start, other.start);
    std::swap(length, other.length);
    return *this;
  }

  template <typename T = uint8_t> T* data() const { return static_cast<T*>(start); }

private:
  void* start = nullptr;
  size_t length = 0;
};

} // namespace samebits::emulator
