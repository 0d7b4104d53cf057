#pragma once

#include "fuzz/draft.h"

/// Each function adds random nodes to a draft. A tensor's name also names the decisions about it.
namespace samebits::fuzz {

DType chooseFloatType(Choices& choices, const std::string& name);

/// Adds `wanted` as an input or, if `mayCompute`, perhaps as the result of a map or a linear node.
void addOperand(Draft& draft, const Operand& wanted, bool mayCompute);

/// A map that reads `sources`, and whatever else it likes.
void addRandomMap(Draft& draft, const Operand& out, const std::vector<Operand>& sources);

Operand addLinear(Draft& draft, const Operand& input, const std::string& out, const Extent& width,
                  bool mayWiden = false);

/// Outputs that are integer arithmetic on their own indices.
void addIndexMaps(Draft& draft);

struct AttentionResults {
  Operand out;
  Operand lse;
};

/// One attention node with its operands, or two that are merged by their lse.
AttentionResults addRandomAttention(Draft& draft, bool mayCompute);

/// Attention as in Mode::Sweep.
AttentionResults addSweptAttention(Draft& draft);

} // namespace samebits::fuzz
