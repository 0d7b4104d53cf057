#pragma once

#include "runtime/eager/frame.h"
#include "runtime/eager/workers.h"

/// Each kind of node. A forward pass writes Frame::values; a backward pass adds to Frame::gradients.
namespace samebits::eager {

/// What attention's backward pass needs of its forward pass, in the working precision.
struct AttentionRecord {
  Array out;
  /// Laid out as lse, which alone would lose the sum beside a huge maximum.
  Array maxima;
  Array sums;
};

/// Fills `record` and `kept` if they are given.
void attentionForward(const AttentionNode& node, const Frame& frame, const Workers& workers,
                      AttentionRecord* record, KeptKeys* kept);
void attentionBackward(const AttentionNode& node, const Frame& frame, const Workers& workers,
                       const AttentionRecord& record);

void linearForward(const LinearNode& node, const Frame& frame, const Workers& workers);
void linearBackward(const LinearNode& node, const Frame& frame, const Workers& workers);

/// Also serves for a `fill`.
void mapForward(const Expr& expr, TensorId out, const Frame& frame, const Workers& workers);
void mapBackward(const MapNode& node, const Frame& frame, const Workers& workers);

void reduceForward(const ReduceNode& node, const Frame& frame, const Workers& workers);
void reduceBackward(const ReduceNode& node, const Frame& frame, const Workers& workers);

} // namespace samebits::eager
