#pragma once

#include <unistd.h>
#include <utility>

namespace samebits {

/// Owns a file descriptor, unless that is negative.
class Descriptor {
public:
  explicit Descriptor(int number = -1) : owned(number) {}
  Descriptor(Descriptor&& other) noexcept : owned(std::exchange(other.owned, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(owned, other.owned);
    return *this;
  }
  ~Descriptor() {
    if (owned >= 0)
      close(owned);
  }

  int number() const { return owned; }
  explicit operator bool() const { return owned >= 0; }

private:
  int owned;
};

} // namespace samebits
