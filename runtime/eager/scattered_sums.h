#pragma once

#include "runtime/eager/frame.h"

#include <array>
#include <unordered_map>

namespace samebits::eager {

/// One task's additions to the gradients of loaded tensors. Tasks add theirs in turn, which fixes the order.
class ScatteredSums {
public:
  /// `element` counts in row-major order.
  void add(TensorId tensor, int64_t element, double value) {
    const Key key{tensor, element / pageLength};
    if (!recentPage || key != recentKey) {
      recentKey = key;
      recentPage = &pages[key];
    }
    (*recentPage)[element % pageLength] += value;
  }

  void addTo(const Frame& frame) const {
    for (const auto& [key, page] : pages) {
      const Array& gradient = frame.gradients[key.first];
      const int64_t first = key.second * pageLength;
      gradient.add({first, 1, std::min(pageLength, gradient.view().elementCount() - first)}, page.data());
    }
  }

private:
  static constexpr int64_t pageLength = 32;
  using Key = std::pair<TensorId, int64_t>;
  using Page = std::array<double, pageLength>;
  struct Hash {
    size_t operator()(const Key& key) const { return key.second * 31 + key.first; }
  };

  std::unordered_map<Key, Page, Hash> pages;
  Key recentKey;
  Page* recentPage = nullptr;
};

} // namespace samebits::eager
