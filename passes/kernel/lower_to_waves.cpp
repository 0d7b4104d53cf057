// The pass, and the lowering of control flow.

#include "ir/wave.h"
#include "passes/kernel/wave_lowering.h"
#include "passes/passes.h"
#include "passes/target_of.h"

#include <llvm/ADT/TypeSwitch.h>

namespace samebits::passes {

WaveLowering::WaveLowering(const Target& target, tile::KernelOp kernel)
    : target(target), kernel(kernel), emit(kernel) {}

void WaveLowering::run() {
  auto result = cast<tile::KernelOp>(emit.cloneWithoutRegions(*kernel));
  emit.fill(result.getCode(), kernel.getBody()->getArgumentTypes(), [&](Block& block) {
    unflatten(kernel.getBody()->getArguments(), block.getArguments());
    if (target.startsKernelsEarly)
      wave::AwaitLaunchesOp::create(emit);
    lowerOps(*kernel.getBody());
  });
  kernel.erase();
}

Scalar WaveLowering::thread() {
  return emit.emit<wave::ThreadOp>();
}

void WaveLowering::lowerOps(Block& block) {
  for (Operation& op : block)
    if (!op.hasTrait<mlir::OpTrait::IsTerminator>())
      lowerOp(&op);
}

/// (a + m) - (b + n) as (a - b) + (m - n), and likewise for a sum. The numbers of a lane's elements differ by
/// constants, so they then share all but the last addition.
static Scalar withConstantLast(bool subtracts, ArrayRef<Scalar> operands) {
  Emitter& emit = operands[0].emitter();
  std::array<Scalar, 2> rest{operands[0], operands[1]};
  std::array<Scalar, 2> constants{emit.constant(rest[0].type(), 0), emit.constant(rest[0].type(), 0)};
  for (const int side : {0, 1})
    if (rest[side].constant())
      std::swap(rest[side], constants[side]);
    else if (auto sum = rest[side].value().getDefiningOp<arith::AddIOp>();
             sum && emit.wrap(sum.getRhs()).constant()) {
      rest[side] = emit.wrap(sum.getLhs());
      constants[side] = emit.wrap(sum.getRhs());
    }
  return subtracts ? (rest[0] - rest[1]) + (constants[0] - constants[1])
                   : (rest[0] + rest[1]) + (constants[0] + constants[1]);
}

void WaveLowering::lowerOp(Operation* op) {
  emit.setLoc(op->getLoc());
  llvm::TypeSwitch<Operation*>(op)
      .Case<scf::IfOp, scf::ForOp, scf::WhileOp, tile::SplatOp, tile::IotaOp, tile::MapOp, tile::ConvertOp,
            tile::ReduceOp, tile::AnyOp, tile::MatmulOp, tile::DotOp, tile::LoadOp, tile::StoreOp,
            tile::FetchOp, tile::BufferOp, tile::CommitOp, tile::ColumnOp, tile::AnyInColumnOp, tile::ShareOp,
            tile::BroadcastOp, tile::SpillOp, tile::ReloadOp, tile::InLaneOp, tile::CopyOp, tile::WidenOp,
            tile::SettleOp, tile::IssueOp, tile::PickOp, tile::JoinOp, tile::HalfwayOp, tile::PreloadOp>(
          [&](auto typed) { lower(typed); })
      .Case<arith::AddIOp, arith::SubIOp>([&](auto sum) {
        lowered[sum] = {withConstantLast(isa<arith::SubIOp>(op), emit.wrap(flatten(op->getOperands())))};
      })
      .Default([&](Operation*) {
        unflatten(op->getResults(), copyWithOperands(emit, op, flatten(op->getOperands())));
      });
}

Scalars WaveLowering::call(Region& region, ArrayRef<Scalar> arguments) {
  unflatten(region.getArguments(), valuesOf(arguments));
  lowerOps(region.front());
  return emit.wrap(flatten(region.front().getTerminator()->getOperands()));
}

/// Registers that one instruction reads or writes together stay one value, or the toolchain would copy them.
int WaveLowering::registersPerCarrier(tile::RegistersType type) const {
  const int bytes = columnRunOf(type) * tile::bytesOf(type.getElementType());
  if (!type.getElementType().isFloat() || bytes <= 4)
    return 1;
  return bytes <= tile::vectorBytes ? bytes / 4 : 1 << target.elementBases.size();
}

Values WaveLowering::flatten(ValueRange values) {
  Values flat;
  for (const Value value : values) {
    const auto type = dyn_cast<tile::RegistersType>(value.getType());
    const int size = type ? registersPerCarrier(type) : 1;
    for (ArrayRef<Scalar> rest = lowered.at(value); !rest.empty(); rest = rest.drop_front(size))
      flat.push_back(pack(rest.take_front(size)));
  }
  return flat;
}

void WaveLowering::unflatten(ValueRange values, ValueRange flat) {
  for (const Value value : values) {
    Scalars registers;
    if (const auto type = dyn_cast<tile::RegistersType>(value.getType())) {
      for (const size_t count = elementsOf(type).size() / LaneTile{type}.perRegister();
           registers.size() < count; flat = flat.drop_front())
        llvm::append_range(registers, unpack(emit.wrap(flat.front())));
    } else {
      registers.push_back(emit.wrap(flat.front()));
      flat = flat.drop_front();
    }
    lowered[value] = registers;
  }
}

void WaveLowering::lower(scf::IfOp op) {
  std::array<Region, 2> arms;
  Values yielded;
  for (auto [from, to] : llvm::zip_equal(op->getRegions(), arms))
    if (!from.empty())
      emit.fill(to, {}, [&, block = &from.front()](Block&) {
        lowerOps(*block);
        yielded = flatten(block->getTerminator()->getOperands());
        scf::YieldOp::create(emit, yielded);
      });
  auto branch = scf::IfOp::create(emit, ValueRange(yielded).getTypes(), scalarOf(op.getCondition()).value(),
                                  false, false);
  branch.getThenRegion().takeBody(arms[0]);
  branch.getElseRegion().takeBody(arms[1]);
  unflatten(op.getResults(), branch.getResults());
}

void WaveLowering::lower(scf::ForOp op) {
  const Values results =
      emit.loop(scalarOf(op.getLowerBound()), scalarOf(op.getUpperBound()), scalarOf(op.getStep()),
                flatten(op.getInitArgs()), [&](Scalar counter, ValueRange carried) {
                  lowered[op.getInductionVar()] = {counter};
                  unflatten(op.getRegionIterArgs(), carried);
                  lowerOps(*op.getBody());
                  return flatten(op.getYieldedValues());
                });
  unflatten(op.getResults(), results);
}

void WaveLowering::lower(scf::WhileOp op) {
  auto lowerRegion = [&](Region& region, ValueRange carried) {
    unflatten(region.getArguments(), carried);
    lowerOps(region.front());
    return flatten(region.front().getTerminator()->getOperands());
  };
  unflatten(op.getResults(),
            emit.repeat(flatten(op.getInits()), std::bind_front(lowerRegion, std::ref(op.getBefore())),
                        std::bind_front(lowerRegion, std::ref(op.getAfter()))));
}

static LogicalResult checkIsReady(tile::KernelOp kernel) {
  return failure(kernel
                     .walk([](Operation* op) -> mlir::WalkResult {
                       if (isa<tile::SweepOp, tile::StageOp>(op))
                         return op->emitOpError("must be pipelined before it is lowered");
                       for (const Type type : op->getResultTypes())
                         if (auto registers = dyn_cast<tile::RegistersType>(type);
                             registers && !registers.getLayout())
                           return op->emitOpError("needs a layout before it is lowered");
                       return mlir::WalkResult::advance();
                     })
                     .wasInterrupted());
}

LogicalResult lowerToWaves(ModuleOp module) {
  const Target* target = targetOf(module);
  if (!target)
    return failure();
  for (const tile::KernelOp kernel : llvm::to_vector(module.getOps<tile::KernelOp>())) {
    if (failed(checkIsReady(kernel)))
      return failure();
    WaveLowering(*target, kernel).run();
  }
  eraseDeadOps(module);
  return success();
}

} // namespace samebits::passes
