#include "codegen/export_plan.h"

#include "support/error.h"

#include <llvm/ADT/StringMap.h>

namespace samebits::inline codegen {
namespace {

using Op = PlanValue::Op;

class Exporter {
public:
  explicit Exporter(Plan& plan) : plan(plan) {}

  PlanValueId add(const PlanValue& value) {
    const auto [entry, isNew] = known.try_emplace({value.op, value.a, value.b, value.c}, plan.values.size());
    if (isNew)
      plan.values.push_back(value);
    return entry->second;
  }

  PlanValueId idOf(Value value) const { return ids.at(value); }

  void translate(Operation* op) {
    const PlanValueId id = translated(op);
    ids[op->getResult(0)] = id;
  }

private:
  PlanValueId negated(PlanValueId truth) { return add({Op::Equal, truth, add({Op::Constant, 0})}); }

  PlanValueId translated(Operation* op) {
    static const llvm::StringMap<Op> arithmetic{{"arith.addi", Op::Add},  {"arith.subi", Op::Sub},
                                                {"arith.muli", Op::Mul},  {"arith.divui", Op::Div},
                                                {"arith.remui", Op::Rem}, {"arith.minsi", Op::Min},
                                                {"arith.maxsi", Op::Max}, {"arith.andi", Op::And},
                                                {"arith.ori", Op::Or},    {"arith.select", Op::Select}};
    auto x = llvm::map_to_vector(op->getOperands(), [&](Value operand) { return idOf(operand); });
    x.resize(5);
    if (llvm::APInt constant; mlir::matchPattern(op, mlir::m_ConstantInt(&constant)))
      return add(
          {Op::Constant, constant.getBitWidth() == 1 ? int64_t{constant.isOne()} : constant.getSExtValue()});
    if (auto host = dyn_cast<tile::HostOp>(op))
      return translated(host);
    if (isa<tile::ArgumentOp>(op))
      return x[0];
    if (isa<tile::TensorMapOp>(op)) {
      plan.tensorMaps.push_back({x[0], x[1], x[2], x[3], x[4]});
      return add({Op::TensorMap, std::ssize(plan.tensorMaps) - 1});
    }
    if (auto comparison = dyn_cast<arith::CmpIOp>(op))
      return compared(comparison.getPredicate(), x[0], x[1]);
    if (isa<arith::XOrIOp>(op) && op->getResult(0).getType().isInteger(1))
      return compared(arith::CmpIPredicate::ne, x[0], x[1]);
    const auto found = arithmetic.find(op->getName().getStringRef());
    if (found == arithmetic.end())
      fail(ErrorKind::Internal, "a launch plan cannot hold {}", op->getName().getStringRef().str());
    return add({found->second, x[0], x[1], x[2]});
  }

  PlanValueId compared(arith::CmpIPredicate predicate, PlanValueId a, PlanValueId b) {
    switch (predicate) {
    case arith::CmpIPredicate::eq: return add({Op::Equal, a, b});
    case arith::CmpIPredicate::ne: return negated(add({Op::Equal, a, b}));
    case arith::CmpIPredicate::slt: return add({Op::Less, a, b});
    case arith::CmpIPredicate::sgt: return add({Op::Less, b, a});
    case arith::CmpIPredicate::sle: return negated(add({Op::Less, b, a}));
    case arith::CmpIPredicate::sge: return negated(add({Op::Less, a, b}));
    default: fail(ErrorKind::Internal, "a launch plan cannot hold an unsigned comparison");
    }
  }

  PlanValueId translated(tile::HostOp op) {
    switch (op.getKind()) {
    case tile::HostValue::Size: return add({Op::Size, op.getId()});
    case tile::HostValue::Address: return add({Op::Address, tensorOf(op)});
    case tile::HostValue::Stride: return add({Op::Stride, tensorOf(op), op.getAxis()});
    case tile::HostValue::Workspace: return add({Op::Workspace});
    case tile::HostValue::Saved: return add({Op::Saved});
    case tile::HostValue::Element: return add({Op::Element, tensorOf(op)});
    case tile::HostValue::Product: return add({Op::Product, tensorOf(op), factorBitsOf(op)});
    case tile::HostValue::Quotient: return add({Op::Quotient, tensorOf(op), factorBitsOf(op)});
    case tile::HostValue::ErrorWord: return add({Op::ErrorWord});
    case tile::HostValue::MayFault: return add({Op::MayFault, op.getId()});
    case tile::HostValue::ErrorCode: plan.errors.push_back(op.getMessage().value_or("").str()); break;
    }
    return add({Op::ErrorCode, std::ssize(plan.errors) - 1});
  }

  static int64_t factorBitsOf(tile::HostOp op) {
    return op.getFactor().value_or(llvm::APFloat(0.0)).bitcastToAPInt().getSExtValue();
  }

  int64_t tensorOf(tile::HostOp op) {
    const auto [entry, isNew] = tensors.try_emplace({op.getId(), op.getGradient()}, plan.tensors.size());
    if (isNew)
      plan.tensors.push_back({static_cast<int>(op.getId()), op.getGradient()});
    return entry->second;
  }

  Plan& plan;
  DenseMap<Value, PlanValueId> ids;
  std::map<std::tuple<Op, int64_t, int64_t, int64_t>, PlanValueId> known;
  std::map<std::pair<uint32_t, bool>, int64_t> tensors;
};

/// The steps of one direction and the values that they need, in order.
SmallVector<Operation*> sliceOf(tile::PlanOp plan, bool backward) {
  SmallVector<Operation*> slice;
  llvm::DenseSet<Value> needed;
  for (Operation& op : llvm::reverse(*plan.getBody())) {
    if (op.getNumResults() == 0 ? op.hasAttr("backward") != backward : !needed.contains(op.getResult(0)))
      continue;
    slice.push_back(&op);
    needed.insert(op.operand_begin(), op.operand_end());
  }
  std::ranges::reverse(slice);
  return slice;
}

} // namespace

Plan exportPlan(tile::PlanOp op, bool backward, ArrayRef<tile::KernelOp> kernels) {
  Plan plan;
  Exporter values(plan);
  const PlanValueId one = values.add({Op::Constant, 1});
  for (Operation* step : sliceOf(op, backward)) {
    if (auto launch = dyn_cast<tile::LaunchOp>(step)) {
      const auto* kernel = llvm::find_if(
          kernels, [&](tile::KernelOp each) { return each.getSymName() == launch.getKernel(); });
      plan.launches.push_back(
          {static_cast<int>(kernel - kernels.begin()), {values.idOf(launch.getWorkgroups()), one, one}});
      for (const Value argument : launch.getArguments())
        plan.launches.back().arguments.push_back(values.idOf(argument));
    } else if (auto requirement = dyn_cast<tile::RequireOp>(step)) {
      plan.requirements.push_back({values.idOf(requirement.getCondition()), requirement.getMessage().str()});
    } else if (auto footprint = dyn_cast<tile::FootprintOp>(step)) {
      plan.workspaceBytes = values.idOf(footprint.getWorkspace());
      plan.savedBytes = values.idOf(footprint.getSaved());
    } else {
      values.translate(step);
    }
  }
  return plan;
}

} // namespace samebits::inline codegen
