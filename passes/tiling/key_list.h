#pragma once

#include "passes/tiling/view.h"

namespace samebits::passes {

/// The keys that one query lists, inside a kernel. Each entry stands for `block` positions, and tiles count
/// those. Any position that is not negative is safe to ask for.
struct KeyList {
  static constexpr int positionsPerWord = 32;

  View entries;
  View kept; ///< A bit for each position whose key exists and passes the mask.
  int64_t block = 1;
  Scalar keyCount; ///< Of the sequence.

  Scalar length() const { return entries.shape[0].i32() * block; }
  /// Whether the sequence has the key at this position.
  Scalar names(Scalar position) const {
    const Scalar key = unclamped(position);
    return position < length() && key >= 0 && key < keyCount;
  }
  /// The nearest key that the sequence has, or 0.
  Scalar keyAt(Scalar position) const { return maxOf(minOf(unclamped(position), keyCount - 1), 0).i32(); }
  Scalar wordAt(Scalar position) const {
    return kept.read(position / positionsPerWord, position < length()).i32();
  }
  Scalar keeps(Scalar position) const { return ne((wordAt(position) >> position % positionsPerWord) & 1, 0); }

private:
  Scalar unclamped(Scalar position) const {
    return entries.read(position / block, position < length()) * block + position % block;
  }
};

} // namespace samebits::passes
