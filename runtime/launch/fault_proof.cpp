#include "runtime/launch/fault_proof.h"

#include "frontend/faults.h"
#include "runtime/binding.h"

#include <algorithm>
#include <cmath>
#include <memory_resource>

namespace samebits::inline runtime {
namespace {

/// Of an Int or a Bool. Doubles cannot overflow here, and are exact for all that is not made `anything`.
struct Range {
  double low = 0;
  double high = 0;
};

constexpr Range anything{-0x1p63, 0x1p63};
constexpr double largestExact = 0x1p52;

Range spanning(std::initializer_list<double> values) {
  return {std::min(values), std::max(values)};
}

Range truth(bool always, bool maybe) {
  return {always ? 1.0 : 0.0, maybe ? 1.0 : 0.0};
}

/// A value that may have wrapped is anything.
Range unlessWrapping(Range x) {
  return x.low > -largestExact && x.high < largestExact ? x : anything;
}

bool isKnown(Range x) {
  return x.low > anything.low && x.high < anything.high;
}

Range rangeOf(const ExprNode& node, Range a, Range b, Range c) {
  using enum ExprOp;
  const bool isBool = node.type == ScalarType::Bool;
  const bool areKnown = isKnown(a) && isKnown(b);
  const Range unknown = isBool ? truth(false, true) : anything;
  switch (node.op) {
  case Constant: return unlessWrapping(spanning({static_cast<double>(node.integer)}));
  case Cast: return isBool ? unknown : a;
  case Neg: return unlessWrapping({-a.high, -a.low});
  case Abs: return unlessWrapping({std::max({a.low, -a.high, 0.0}), std::max(-a.low, a.high)});
  case Add: return areKnown ? unlessWrapping({a.low + b.low, a.high + b.high}) : anything;
  case Sub: return areKnown ? unlessWrapping({a.low - b.high, a.high - b.low}) : anything;
  case Mul: return unlessWrapping(spanning({a.low * b.low, a.low * b.high, a.high * b.low, a.high * b.high}));
  case FloorDiv:
    return b.low > 0 && areKnown ? spanning({std::floor(a.low / b.low), std::floor(a.low / b.high),
                                             std::floor(a.high / b.low), std::floor(a.high / b.high)})
                                 : anything;
  case Mod: return b.low > 0 ? Range{0, b.high - 1} : anything;
  case Min: return {std::min(a.low, b.low), std::min(a.high, b.high)};
  case Max: return {std::max(a.low, b.low), std::max(a.high, b.high)};
  case Clamp: return {std::min(std::max(a.low, b.low), c.low), std::min(std::max(a.high, b.high), c.high)};
  case Not: return isBool ? truth(a.high == 0, a.low == 0) : anything;
  case And: return isBool ? Range{a.low * b.low, a.high * b.high} : anything;
  case Or: return isBool ? Range{std::max(a.low, b.low), std::max(a.high, b.high)} : anything;
  case Less: return truth(a.high < b.low, a.low < b.high);
  case LessEqual: return truth(a.high <= b.low, a.low <= b.high);
  case Greater: return truth(a.low > b.high, a.high > b.low);
  case GreaterEqual: return truth(a.low >= b.high, a.high >= b.low);
  case Equal: return truth(false, a.low <= b.high && b.low <= a.high);
  case Select: return a.low == 1 ? b : a.high == 0 ? c : spanning({b.low, b.high, c.low, c.high});
  default: return unknown;
  }
}

Range rangeOnHost(const TensorView& view) {
  if (view.dtype != DType::I32 && view.dtype != DType::I64)
    return truth(false, true);
  const int64_t value = view.dtype == DType::I32 ? *static_cast<const int32_t*>(view.data)
                                                 : *static_cast<const int64_t*>(view.data);
  return unlessWrapping(spanning({static_cast<double>(value)}));
}

} // namespace

FaultProof::FaultProof(const Graph& graph, const Node& any) {
  const auto* node = std::get_if<AttentionNode>(&any);
  const std::optional<Faults> faults = node ? faultsOf(graph, *node) : std::nullopt;
  if (!faults)
    return;
  happens = faults->happens;
  using enum ModVariable;
  const auto of = [&](ModVariable name) -> std::vector<Dim>& { return extents[static_cast<size_t>(name)]; };
  const auto axis = [&](TensorId tensor, int number) { return graph.tensors[tensor].shape[number]; };
  of(Batch) = {axis(node->cuSeqlensQ.value_or(node->query), 0)};
  of(Head) = {axis(node->query, 1)};
  of(QueryIndex) = of(QueryLength) = {axis(node->query, node->cuSeqlensQ ? 0 : 2)};
  of(KeyIndex) = of(KeyLength) = node->pageTable ? std::vector{axis(*node->pageTable, 1), axis(node->key, 1)}
                                                 : std::vector{axis(node->key, node->cuSeqlensKv ? 0 : 2)};
  hasExactLengths = !node->cuSeqlensQ && !node->pageTable;
}

bool FaultProof::holds(const Graph& graph, std::span<const int64_t> sizes,
                       std::span<const TensorView* const> tensors) const {
  if (!happens)
    return true;
  std::array<std::byte, size_t{8} << 10> stack;
  std::pmr::monotonic_buffer_resource arena{stack.data(), stack.size()};
  std::pmr::vector<Range> ranges(&arena);
  ranges.reserve(happens->nodes.size());
  for (const ExprNode& node : happens->nodes) {
    const auto operand = [&](size_t i) {
      return i < node.operands.size() ? ranges[node.operands[i]] : Range();
    };
    if (isReal(node.type)) {
      ranges.push_back(anything);
    } else if (node.op == ExprOp::Variable) {
      double extent = 1;
      for (const Dim& dim : extents[node.integer])
        extent *= static_cast<double>(extentOf(dim, sizes));
      const auto name = static_cast<ModVariable>(node.integer);
      const bool isLength = name == ModVariable::QueryLength || name == ModVariable::KeyLength;
      ranges.push_back(unlessWrapping(isLength ? Range{hasExactLengths ? extent : 0, extent}
                                               : Range{0, std::max(extent - 1, 0.0)}));
    } else if (node.op == ExprOp::Size) {
      ranges.push_back(unlessWrapping(spanning({static_cast<double>(sizes[node.integer])})));
    } else if (node.op == ExprOp::Load && graph.tensors[node.integer].onHost) {
      ranges.push_back(rangeOnHost(*tensors[node.integer]));
    } else {
      ranges.push_back(rangeOf(node, operand(0), operand(1), operand(2)));
    }
  }
  return ranges.back().high == 0;
}

} // namespace samebits::inline runtime
