// Whether strided tensors share memory. The answers are exact, so slices of one buffer may interleave.
#pragma once

#include "runtime/tensor.h"

#include <span>

namespace samebits::inline api {

/// The bytes from a tensor's lowest element to its highest. Bad input if they do not fit in 64 bits.
std::span<std::byte> footprintOf(const TensorView& view, std::string_view name);

/// `Unknown` takes strides that no slicing or transposing of a buffer gives.
enum class Overlap : uint8_t { No, Yes, Unknown };

/// For tensors that have elements and a footprint. A thread soon stops allocating.
Overlap overlapOf(const TensorView& a, const TensorView& b);
Overlap overlapWithin(const TensorView& view);

} // namespace samebits::inline api
