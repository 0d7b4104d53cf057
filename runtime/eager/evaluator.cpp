#include "runtime/eager/evaluator.h"

#include <algorithm>
#include <numeric>

namespace samebits::eager {
namespace {

/// Past the variables: every node depends on `always`, which changes only before the first evaluation.
constexpr uint16_t scoreBit = 1 << 8;
constexpr uint16_t always = 1 << 9;

bool isScore(const ExprNode& node) {
  return node.op == ExprOp::Variable && node.type == ScalarType::Float;
}
bool divides(const ExprNode& node) {
  return node.op == ExprOp::FloorDiv || node.op == ExprOp::Mod;
}
bool isZero(Lanes lanes, int lane) {
  return lanes.reals ? lanes.reals[lane] == 0 : lanes.integers[lane] == 0;
}

} // namespace

Evaluator::Evaluator(const Expr& expr, const Frame& frame, int laneVariable, bool checksBounds)
    : expr(expr), frame(frame), laneVariable(laneVariable), findsFaults(checksBounds || frame.warnings),
      slots(expr.nodes.size()) {
  analyse();
  allocate();
}

void Evaluator::analyse() {
  for (size_t i = 0; i < slots.size(); ++i) {
    const ExprNode& node = expr.nodes[i];
    Slot& slot = slots[i];
    slot.variables = always;
    if (node.op == ExprOp::Variable || node.op == ExprOp::Index)
      slot.variables |= isScore(node) ? scoreBit : 1 << node.integer;
    slot.reachesTensor = node.op == ExprOp::Load && frame.gradients[node.integer];
    for (const int operand : node.operands) {
      slot.variables |= slots[operand].variables;
      slot.reachesTensor |= isReal(node.type) && slots[operand].reachesTensor;
    }
    slot.varies = slot.isSpread = (slot.variables & (scoreBit | 1 << laneVariable)) != 0;
    for (const int operand : node.operands)
      slots[operand].isSpread |= slot.varies;
  }
  slots.back().isSpread = true;
}

void Evaluator::allocate() {
  const auto roomFor = [](const Slot& slot) { return slot.isSpread ? laneCount : 1; };
  std::array<size_t, 2> totals{};
  for (size_t i = 0; i < slots.size(); ++i)
    totals[isReal(expr.nodes[i].type)] += roomFor(slots[i]);
  integers.resize(totals[0]);
  reals.resize(totals[1]);
  gradients.resize(totals[1]);
  for (size_t i = 0; i < slots.size(); ++i) {
    Slot& slot = slots[i];
    if (isReal(expr.nodes[i].type)) {
      slot.lanes.reals = &reals[totals[1] -= roomFor(slot)];
      slot.gradient = &gradients[totals[1]];
    } else {
      slot.lanes.integers = &integers[totals[0] -= roomFor(slot)];
    }
  }
}

void Evaluator::set(int variable, int64_t value) {
  if (variables[variable] != value)
    changed |= 1 << variable;
  variables[variable] = value;
}

void Evaluator::setLanes(const std::vector<int64_t>& values) {
  changed |= 1 << laneVariable;
  laneValues = values;
}

OperandLanes Evaluator::operandsOf(const ExprNode& node) const {
  OperandLanes operands;
  for (size_t i = 0; i < node.operands.size(); ++i)
    operands[i] = slots[node.operands[i]].lanes;
  return operands;
}

Lanes Evaluator::evaluate(int lanes) {
  changed |= scoreBit | (lanes != activeLanes ? 1 << laneVariable : 0);
  activeLanes = lanes;
  for (size_t i = 0; i < slots.size(); ++i) {
    Slot& slot = slots[i];
    if ((slot.variables & changed) == 0)
      continue;
    compute(expr.nodes[i], slot);
    if (slot.varies || !slot.isSpread)
      continue;
    if (slot.lanes.reals)
      std::fill_n(slot.lanes.reals, laneCount, double{slot.lanes.reals[0]});
    else
      std::fill_n(slot.lanes.integers, laneCount, int64_t{slot.lanes.integers[0]});
  }
  changed = 0;
  return slots.back().lanes;
}

void Evaluator::compute(const ExprNode& node, Slot& slot) {
  const int count = widthOf(slot);
  const auto [real, integer] = slot.lanes;
  const bool isNarrow = !frame.isWide() && node.type == ScalarType::Float;
  if (node.op == ExprOp::Constant && real) {
    *real = isNarrow ? static_cast<float>(node.real) : node.real;
  } else if (node.op == ExprOp::Constant) {
    *integer = node.integer;
  } else if (node.op == ExprOp::Size) {
    *integer = frame.sizes[node.integer];
  } else if (isScore(node)) {
    std::copy_n(scoreLanes.data(), count, real);
  } else if (node.op == ExprOp::Variable && node.integer == laneVariable && !laneValues.empty()) {
    std::copy_n(laneValues.data(), count, integer);
  } else if (node.op == ExprOp::Variable || node.op == ExprOp::Index) {
    std::iota(integer, integer + count, variables[node.integer]);
  } else if (node.op == ExprOp::Load) {
    const Array& tensor = frame.values[node.integer];
    Addresses at;
    locate(node, tensor.strides(), count, at);
    if (real)
      tensor.gather(at.offsets.data(), at.inside.data(), count, real);
    else
      tensor.gather(at.offsets.data(), at.inside.data(), count, integer);
    slot.hasFault = findsFaults && std::count(at.inside.data(), at.inside.data() + count, false) > 0;
  } else {
    const OperandLanes operands = operandsOf(node);
    applyOp(node, operands, slot.lanes, count, isNarrow);
    slot.hasFault = false;
    for (int lane = 0; findsFaults && divides(node) && lane < count; ++lane)
      slot.hasFault |= isZero(operands[1], lane);
  }
}

void Evaluator::locate(const ExprNode& load, const std::vector<int64_t>& strides, int count,
                       Addresses& addresses) const {
  const std::vector<int64_t>& shape = frame.values[load.integer].shape();
  std::fill_n(addresses.offsets.data(), count, 0);
  std::fill_n(addresses.inside.data(), count, true);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const int64_t* indices = slots[load.operands[axis]].lanes.integers;
    const int64_t extent = shape[axis];
    const int64_t stride = strides[axis];
    for (int lane = 0; lane < count; ++lane) {
      const int64_t index = indices[lane] < 0 ? indices[lane] + extent : indices[lane];
      const bool inside = addresses.inside[lane] && index >= 0 && index < extent;
      addresses.inside[lane] = inside;
      addresses.offsets[lane] += inside ? index * stride : 0;
    }
  }
}

const double* Evaluator::backpropagate(const double* gradient, ScatteredSums* sums) {
  scoreGradient.fill(0);
  std::ranges::fill(gradients, 0);
  std::copy_n(gradient, activeLanes, slots.back().gradient);
  for (size_t i = slots.size(); i-- > 0;) {
    const ExprNode& node = expr.nodes[i];
    const Slot& slot = slots[i];
    if (!slot.gradient || !((slot.variables & scoreBit) || (sums && slot.reachesTensor)))
      continue;
    if (slot.isSpread && !slot.varies)
      slot.gradient[0] = std::accumulate(slot.gradient, slot.gradient + activeLanes, 0.0);
    if (isScore(node)) {
      std::copy_n(slot.gradient, activeLanes, scoreGradient.data());
    } else if (node.op != ExprOp::Load) {
      propagate(node, slot, sums != nullptr);
    } else if (sums && slot.reachesTensor) {
      Addresses at;
      locate(node, frame.gradients[node.integer].strides(), widthOf(slot), at);
      for (int lane = 0; lane < widthOf(slot); ++lane)
        if (at.inside[lane] && slot.gradient[lane] != 0)
          sums->add(static_cast<TensorId>(node.integer), at.offsets[lane], slot.gradient[lane]);
    }
  }
  return scoreGradient.data();
}

void Evaluator::propagate(const ExprNode& node, const Slot& slot, bool toTensors) {
  const OperandLanes operands = operandsOf(node);
  for (int which = 0; which < std::ssize(node.operands); ++which) {
    const Slot& target = slots[node.operands[which]];
    if (!target.gradient || !((target.variables & scoreBit) || (toTensors && target.reachesTensor)))
      continue;
    for (int lane = 0; lane < widthOf(slot); ++lane) {
      if (slot.gradient[lane] == 0)
        continue;
      const auto value = [&](int i) { return operands[i].reals ? operands[i].reals[lane] : 0; };
      const double slope =
          node.op == ExprOp::Select
              ? isZero(operands[0], lane) == (which == 2)
              : partialDerivative(node.op, which, {value(0), value(1), value(2)}, slot.lanes.reals[lane]);
      if (slope != 0)
        target.gradient[lane] += slot.gradient[lane] * slope;
    }
  }
}

void Evaluator::reportFaults(const uint8_t* kept) {
  const auto isNews = [](const Slot& slot) { return slot.hasFault && !slot.isReported; };
  if (!frame.warnings || std::ranges::none_of(slots, isNews))
    return;
  std::vector<bool> matters;
  for (int lane = 0; lane < activeLanes; ++lane) {
    if (kept && !kept[lane])
      continue;
    matters.assign(slots.size(), false);
    matters.back() = true;
    for (size_t i = slots.size(); i-- > 0;) {
      if (!matters[i])
        continue;
      const ExprNode& node = expr.nodes[i];
      const int ownLane = slots[i].varies ? lane : 0;
      markDeciding(node, ownLane, matters);
      if (isNews(slots[i]) && isFault(node, ownLane)) {
        frame.warnings->add(node.line, node.column,
                            describeFault(node, ownLane) + " at a kept position, which gave 0");
        slots[i].isReported = true;
      }
    }
  }
}

void Evaluator::requireNoFault(const uint8_t* lanes) const {
  if (std::ranges::none_of(slots, &Slot::hasFault))
    return;
  std::vector<int> causes(slots.size()); // For each node: one whose fault reaches it, or -1.
  for (int lane = 0; lane < activeLanes; ++lane) {
    if (lanes && !lanes[lane])
      continue;
    const auto laneOf = [&](int node) { return slots[node].varies ? lane : 0; };
    const auto isTrue = [&](int node) { return !isZero(slots[node].lanes, laneOf(node)); };
    for (int i = 0; i < std::ssize(slots); ++i) {
      const ExprNode& node = expr.nodes[i];
      std::span<const int> deciding = node.operands;
      causes[i] = -1;
      if (node.op == ExprOp::Select) {
        causes[i] = causes[deciding[0]];
        deciding = deciding.subspan(isTrue(deciding[0]) ? 1 : 2, 1);
      } else if (node.type == ScalarType::Bool && (node.op == ExprOp::And || node.op == ExprOp::Or) &&
                 std::ranges::any_of(deciding, [&](int x) {
                   return causes[x] < 0 && isTrue(x) == (node.op == ExprOp::Or);
                 })) {
        deciding = {};
      }
      for (const int operand : deciding)
        causes[i] = causes[i] < 0 ? causes[operand] : causes[i];
      if (causes[i] < 0 && slots[i].hasFault && !(divides(node) && isReal(node.type)) &&
          isFault(node, laneOf(i)))
        causes[i] = i;
    }
    if (const int cause = causes.back(); cause >= 0)
      fail(ErrorKind::BadInput, "in a mod, {}", describeFault(expr.nodes[cause], laneOf(cause)));
  }
}

/// Marks the operands that decide the node, so that a guarded load, as in `i < n and t[i]`, is no fault.
void Evaluator::markDeciding(const ExprNode& node, int lane, std::vector<bool>& matters) const {
  const auto isFalse = [&](int which) { return isZero(slots[node.operands[which]].lanes, lane); };
  if (node.op == ExprOp::Select) {
    matters[node.operands[0]] = matters[node.operands[isFalse(0) ? 2 : 1]] = true;
    return;
  }
  if (node.type == ScalarType::Bool && (node.op == ExprOp::And || node.op == ExprOp::Or))
    for (const int which : {0, 1})
      if (isFalse(which) == (node.op == ExprOp::And)) {
        matters[node.operands[which]] = true;
        return;
      }
  for (const int operand : node.operands)
    matters[operand] = true;
}

bool Evaluator::isFault(const ExprNode& node, int lane) const {
  if (divides(node))
    return isZero(slots[node.operands[1]].lanes, lane);
  return !std::ranges::equal(node.operands, frame.values[node.integer].shape(),
                             [&](int operand, int64_t extent) {
                               const int64_t index = slots[operand].lanes.integers[lane];
                               return -extent <= index && index < extent;
                             });
}

std::string Evaluator::describeFault(const ExprNode& node, int lane) const {
  if (divides(node))
    return "a number is divided by zero";
  const std::vector<int64_t>& shape = frame.values[node.integer].shape();
  std::vector<int64_t> index;
  index.reserve(shape.size());
  for (const int operand : node.operands)
    index.push_back(slots[operand].lanes.integers[lane]);
  return fmt::format("the index {} is out of range for '{}' of shape {}", describeShape(index),
                     frame.graph.tensors[node.integer].name, describeShape(shape));
}

} // namespace samebits::eager
